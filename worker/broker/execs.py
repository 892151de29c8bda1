"""execve(2): refusing a denied command, whichever program starts it, and reporting programs for the audit.

The kernel reads the arguments again after this check, so a program that races to change them can win.
"""

import errno
import os
import re
import shutil
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress

from moh.policy.access import Use
from moh.policy.commands import CommandRules, words_of
from moh.policy.rules import Rule
from moh.worker.broker.asks import Asks
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.lookup import Lookup, Resolved
from moh.worker.broker.syscall import Denied, Disposition, Handler, Result, Syscall, failure
from moh.worker.broker.uplink import Uplink
from moh.worker.confine import kernel
from moh.worker.process import processes
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import MAX_AUDITED_ARGUMENTS, MAX_AUDITED_LENGTH, Starting
from moh.worker.protocol.plan import Plan

_MAX_ARGUMENT, _MAX_ARGUMENTS = 1 << 17, 1 << 18
_MAX_INTERPRETERS = 5  # The kernel follows no more `#!` lines than this.
_SHEBANG = re.compile(rb"#![ \t]*([^ \t\n\0]+)[ \t]*([^\n\0]*)")
_LOADER = re.compile(r"ld[-.].*so.*")
_INTERPRETER = re.compile(r"(?:ba|da)?sh|python[\d.]*|node|perl|ruby")


class Execs:
    def __init__(
        self, plan: Plan, lookup: Lookup, guard: FileGuard, uplink: Uplink, runners: Runners, asks: Asks
    ) -> None:
        self._uplink, self._asks = uplink, asks
        self._plan, self._lookup, self._guard, self._runners = plan, lookup, guard, runners
        self._rules = CommandRules(plan.rules + plan.asks)
        self._exemptions = _Exemptions()
        installed = {name: self._installed(name) for name in self._rules.programs}
        self._originals = [(os.path.getsize(path), path, name) for name, path in installed.items() if path]

    def handlers(self) -> dict[str, Handler]:
        return {
            "execveat": self.execute,
            "execve": lambda call, path, argv, *_: self.execute(call, kernel.AT_FDCWD, path, argv, 0, 0),
        }

    def execute(self, call: Syscall, folder: int, address: int, argv: int, _: int, flags: int, *__: int) -> Result:
        if self._runners.is_runner_code(call.pid):  # A runner starts the shell for its next command.
            return Disposition.CONTINUE
        self._exemptions.settle(call)
        path = call.text(address)
        with self._lookup.named(call, folder, path, flags, follow=True) as program:
            self._check(call, program, path, argv)
            if self._plan.audit_programs and _is_executable(program):
                self._report(call, program, argv)
        return Disposition.CONTINUE

    def _check(self, call: Syscall, program: Resolved, path: str, argv: int) -> None:
        first = _argv(call, argv, 2)
        names = self._names(call, program, [path, *first[:1]])
        interpreters = list(self._interpreters(call, program, path))
        if not (interpreters or self._concerns_any(names, first[1:])):
            return
        arguments = _argv(call, argv, _MAX_ARGUMENTS + 1)[1:]
        if len(arguments) == _MAX_ARGUMENTS:
            raise failure(errno.E2BIG)
        commands = self._commands(call, names, arguments)
        for interpreter, before in interpreters:
            commands += self._commands(call, interpreter, [*before, *arguments])
        self._judge(call, commands)
        genuine = [[name, *arguments] for name in names if self._is_genuine(call, [name, *arguments], program)]
        self._exemptions.promise(call, frozenset[Rule]().union(*map(self._rules.beaten, genuine)))

    def _report(self, call: Syscall, program: Resolved, argv: int) -> None:
        """Waits until the report is in the socket, and for no answer.

        So it arrives before its step's result, and a flood is slowed to the supervisor's pace rather than queued.
        """
        words = _argv(call, argv, MAX_AUDITED_ARGUMENTS + 1)
        arguments = tuple(_as_text(word)[: MAX_AUDITED_LENGTH + 1] for word in words)
        self._uplink.report(Starting(self._runners.of(call.pid), _as_text(program.path), arguments))

    def _judge(self, call: Syscall, commands: list[list[str]]) -> None:
        exempt = self._exemptions.of(call)
        for words in commands:
            if rule := self._rules.denial(words, exempt.union(self._plan.asks)):
                what = f"starting `{' '.join(words)[:100]}`: denied by {rule.text} ({rule.source})"
                raise Denied(what, f"only {rule.keeper} can change that rule")
        for words in commands if self._plan.asks else ():
            if rule := self._rules.denial(words, exempt | self._asks.approved(call)):
                raise self._asks.ask(call, rule, "start", " ".join(words)[:1000])

    def _names(self, call: Syscall, program: Resolved, spellings: list[str]) -> set[str]:
        """Every name that a deny could know this program by. Running it is reading it, too."""
        if program.stat is None:
            raise failure(errno.ENOENT)
        self._guard.require(call, Use.READ, program)
        names = {os.path.basename(name) for name in (program.path, *spellings)}
        # A denied program is still denied under a new name. One that is many, such as busybox, goes by its name.
        for size, path, name in self._originals:
            if size == program.stat.st_size and os.path.basename(os.path.realpath(path)) == name:
                with suppress(OSError):
                    if not os.path.samefile(path, program.handle) and _same_content(path, program.handle):
                        names.add(name)
        return names

    def _interpreters(self, call: Syscall, program: Resolved, path: str) -> Iterator[tuple[set[str], list[str]]]:
        """Those that `#!` lines name and that a deny may concern, each with the arguments put before the caller's."""
        before, line = [path], _shebang(program)
        for _ in range(_MAX_INTERPRETERS):
            if not line:
                return
            with self._lookup.named(call, kernel.AT_FDCWD, line[0], 0, follow=True) as interpreter:
                names, before = self._names(call, interpreter, line[:1]), [*line[1:], *before]
                if self._concerns_any(names, before):
                    yield names, before
                before, line = [line[0], *before], _shebang(interpreter)

    def _concerns_any(self, names: set[str], arguments: list[str]) -> bool:
        if any(map(self._concerns, names)) or any(map(_LOADER.fullmatch, names)):
            return True
        return bool(arguments) and any(map(_INTERPRETER.fullmatch, names)) and self._concerns(arguments[0])

    def _concerns(self, path: str) -> bool:
        name = os.path.basename(path)
        return name in self._rules.programs or name.partition("-")[0] in self._rules.programs

    def _commands(self, call: Syscall, names: set[str], arguments: list[str]) -> list[list[str]]:
        """The ways to read this as a command. A loader or an interpreter runs the program among its arguments."""
        commands = [[name, *arguments] for name in names]
        if arguments and any(map(_INTERPRETER.fullmatch, names)):
            commands.append(arguments)
        if any(map(_LOADER.fullmatch, names)) and (loaded := _after_options(arguments)):
            with self._lookup.named(call, kernel.AT_FDCWD, loaded[0], 0, follow=True) as program:
                inner = self._names(call, program, loaded[:1]) if program.stat else {loaded[0]}
            commands += [[name, *loaded[1:]] for name in inner]
        return commands

    def _installed(self, name: str) -> str | None:
        return shutil.which(name, path=self._plan.env.get("PATH"))

    def _is_genuine(self, call: Syscall, words: list[str], program: Resolved) -> bool:
        """Whether it is the program that a rule means by this name. Any program can be given the name alone."""
        if not self._concerns(name := words[0]):
            return False
        real_name = os.path.basename(program.path)
        if real_name in (name, name.partition("-")[0]) and not self._guard.allows(call, Use.WRITE, program):
            return True
        spelled = (words_of(allow)[0] for allow in self._rules.allows(words))
        meant = [self._installed(name), *(os.path.join(self._plan.cwd, path) for path in spelled if "/" in path)]
        return any(os.path.realpath(path) == program.path for path in meant if path)


class _Exemptions:
    """The denies that a process and its children are exempt from, because its program beat them.

    An execve can still fail after it was let through, so an exemption holds only once the process has a new image.
    """

    def __init__(self) -> None:
        self._held: dict[tuple[int, int], frozenset[Rule]] = {}  # By pid and start time.
        self._promised: dict[tuple[int, int], tuple[bytes, frozenset[Rule]]] = {}  # With the image before.

    def of(self, call: Syscall) -> frozenset[Rule]:
        exempt = frozenset[Rule]()
        for key in _ancestry(call):
            self._keep_promise(key)
            exempt = exempt.union(self._held.get(key, ()))
        return exempt

    def promise(self, call: Syscall, beaten: frozenset[Rule]) -> None:
        if beaten:
            for table in (self._held, self._promised):
                for key in [key for key in table if not os.path.exists(f"/proc/{key[0]}")]:
                    del table[key]
            self._promised[next(_ancestry(call))] = _image(call.pid), beaten | self.of(call)

    def settle(self, call: Syscall) -> None:
        """Before a process's next execve, which would pass for the success of its last."""
        if self._promised:
            self._keep_promise(key := next(_ancestry(call)))
            self._promised.pop(key, None)

    def _keep_promise(self, key: tuple[int, int]) -> None:
        if key in self._promised and _image(key[0]) not in (self._promised[key][0], b""):
            self._held[key] = self._promised.pop(key)[1]


def _ancestry(call: Syscall) -> Iterator[tuple[int, int]]:
    return ((process.pid, process.started) for process in processes.ancestry(call.process))


def _image(pid: int) -> bytes:
    """The auxiliary vector, which execve writes anew and which holds randomised addresses."""
    with suppress(OSError), open(f"/proc/{pid}/auxv", "rb") as vector:
        return vector.read()
    return b""


def _argv(call: Syscall, address: int, limit: int) -> list[str]:
    words: list[str] = []
    while address and len(words) < limit and (word := struct.unpack("Q", call.read(address + 8 * len(words), 8))[0]):
        words.append(call.text(word, _MAX_ARGUMENT + kernel.PAGE))
    return words


def _as_text(word: str) -> str:
    """With the bytes that are not UTF-8 spelled out."""
    return word.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _is_executable(program: Resolved) -> bool:
    return program.kind == stat.S_IFREG and os.access(program.handle, os.X_OK)


def _same_content(one: str, other: str) -> bool:
    with open(one, "rb") as first, open(other, "rb") as second:
        return first.read(1 << 20) == second.read(1 << 20)


def _shebang(program: Resolved) -> list[str]:
    """The interpreter that a script names, and its one argument if it has one."""
    if not _is_executable(program):
        return []
    with open(program.handle, "rb", buffering=0) as file:
        found = _SHEBANG.match(file.read(256))
    return [os.fsdecode(word) for word in (found[1], found[2].rstrip()) if word] if found else []


def _after_options(arguments: list[str]) -> list[str]:
    """The program that ld.so(8) is given, and that program's arguments."""
    takes_none = ("--list", "--verify", "--inhibit-cache", "--")
    at = 0
    while at < len(arguments) and arguments[at].startswith("--"):
        at += 1 if arguments[at] in takes_none or "=" in arguments[at] else 2
    return arguments[at:]
