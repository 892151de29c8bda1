"""`moh doctor`: what a run needs, and then each guarantee, tried on this machine."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec

from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.conversations.events import Confinement
from moh.supervisor.doctor.checks import Check, run_checks
from moh.supervisor.doctor.trial import Finding, Trial
from moh.supervisor.errors import UsageError
from moh.supervisor.terminal import one_line

_MECHANISMS = {"namespaces": "namespaces, Landlock and seccomp", "landlock": "Landlock and seccomp, without namespaces"}
_MARKS = {"ok": "✓", "warning": "!", "error": "✕"}


def _lines(found: Check | Confinement | Finding) -> Iterator[str]:
    match found:
        case Check():
            first, *more = map(one_line, (*found.detail.split("\n"), *found.notices))
            yield f"{_MARKS[found.status]} {found.name:13} {first}"
            yield from (f"    {line}" for line in more)
        case Confinement():
            yield f"\nConfined by {_MECHANISMS[found.mechanism]}; Landlock ABI {found.landlock_abi}.\n"
        case Finding():
            stopped = f"{found.tried - len(found.got_through)} of {found.tried} attempts stopped"
            yield f"{'✓' if found.holds else '✕'} {found.guarantee:13} {stopped}"
            if found.got_through:
                yield f"    a command could {'; '.join(found.got_through)}"
            if found.fix:
                yield f"    fix: {found.fix}."


def main(args: Namespace) -> int:
    def show(found: Check | Confinement | Finding) -> None:
        if not args.json:
            print(*_lines(found), sep="\n", flush=True)

    checks = []
    for check in run_checks(args):  # First, since the trial changes the environment and the working folder.
        checks.append(check)
        show(check)

    async def examine() -> int:
        with ExitStack() as stack:
            confinement, findings = await Trial(stack).run(show)
        if args.json:
            report = {
                "mechanism": confinement.mechanism,
                "landlockAbi": confinement.landlock_abi,
                "guarantees": findings,
                "checks": checks,
            }
            # Through json, since msgspec's own coder refuses a path that is not UTF-8.
            print(json.dumps(msgspec.to_builtins(report), separators=(",", ":")))
        if not all(each.holds for each in findings):
            return 1
        return UsageError.exit_code if any(check.status == "error" for check in checks) else 0

    return run_until_signal(examine)
