"""execve(2): refusing a denied command, whichever program starts it.

The kernel reads the arguments again after this check, so a program that races to change them can win.
"""

import errno
import os
import re
import shutil
import struct
from contextlib import suppress

from moh.policy.commands import CommandRules
from moh.policy.rules import Rule
from moh.worker import kernel
from moh.worker.protocol import Plan
from moh.worker.steps.shell import WAITING_SHELL
from moh.worker.warden import processes
from moh.worker.warden.calls import Bar, Call, Handler, Outcome, Result, failure
from moh.worker.warden.guard import Guard
from moh.worker.warden.lookup import Lookup, Target

_MAX_ARGUMENT, _MAX_ARGUMENTS = 1 << 17, 1 << 18
_RUNS_ITS_ARGUMENT = re.compile(r"ld[-.].*so.*|(?:ba|da)?sh|python[\d.]*|node|perl|ruby")


def _argv(call: Call, address: int, limit: int = _MAX_ARGUMENTS) -> list[str]:
    words: list[str] = []
    while address and len(words) < limit and (word := struct.unpack("Q", call.read(address + 8 * len(words), 8))[0]):
        words.append(call.text(word, _MAX_ARGUMENT + kernel.PAGE))
    return words


def _same_content(one: str, other: str) -> bool:
    with open(one, "rb") as first, open(other, "rb") as second:
        return first.read(1 << 20) == second.read(1 << 20)


class Execs:
    def __init__(self, plan: Plan, lookup: Lookup, guard: Guard) -> None:
        self._lookup, self._guard = lookup, guard
        self._rules = CommandRules(plan.rules)
        installed = {name: shutil.which(name, path=plan.env.get("PATH")) for name in self._rules.programs}
        self._originals = [(os.path.getsize(path), path, name) for name, path in installed.items() if path]
        # For each process that a narrower allow let through, by pid and start time: the denies that it beat.
        self._exempt: dict[tuple[int, int], frozenset[Rule]] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "execveat": self.execute,
            "execve": lambda call, path, argv, *_: self.execute(call, kernel.AT_FDCWD, path, argv, 0, 0),
        }

    def execute(self, call: Call, folder: int, path: int, argv: int, _: int, flags: int, *__: int) -> Result:
        with self._lookup.named(call, folder, path, flags, follow=True) as program:
            if program.stat is None:
                raise failure(errno.ENOENT)
            self._guard.reading(call, program)
            first = _argv(call, argv, 3)
            if first == WAITING_SHELL:
                return Outcome.CONTINUE
            names = {os.path.basename(name) for name in (call.text(path), program.path, *first[:1])}
            names |= self._copy_of(program)
        wrapped = len(first) > 1 and any(map(_RUNS_ITS_ARGUMENT.fullmatch, names)) and self._concerns(first[1])
        if (names := set(filter(self._concerns, names))) or wrapped:
            words = _argv(call, argv)
            self._judge(call, [[name, *words[1:]] for name in names] + [words[1:]] * wrapped)
        return Outcome.CONTINUE

    def _concerns(self, path: str) -> bool:
        name = os.path.basename(path)
        return name in self._rules.programs or name.partition("-")[0] in self._rules.programs

    def _copy_of(self, program: Target) -> set[str]:
        """A denied program is still denied under a new name. One that is many, such as busybox, goes by its name."""
        assert program.stat
        with suppress(OSError):
            return {
                name
                for size, path, name in self._originals
                if size == program.stat.st_size
                and os.path.basename(os.path.realpath(path)) == name
                and not os.path.samefile(path, program.handle)
                and _same_content(path, program.handle)
            }
        return set()

    def _judge(self, call: Call, spellings: list[list[str]]) -> None:
        lineage = [(process.pid, process.started) for process in processes.lineage(call.process)]
        exempt = frozenset[Rule]().union(*(self._exempt.get(process, ()) for process in lineage))
        for words in spellings:
            if rule := self._rules.denial(words, exempt):
                what = f"starting `{' '.join(words)[:200]}`: denied by {rule.text} ({rule.source})"
                raise Bar(what, "only the person can change that rule")
        if beaten := exempt.union(*map(self._rules.beaten, spellings)):
            self._exempt = {key: rules for key, rules in self._exempt.items() if os.path.exists(f"/proc/{key[0]}")}
            self._exempt[lineage[0]] = beaten
