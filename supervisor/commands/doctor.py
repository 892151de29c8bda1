"""`moh doctor`: each guarantee, tried on this machine."""

from argparse import Namespace
from contextlib import ExitStack

import msgspec

from moh.policy.rules import Origin
from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.doctor.trial import Trial
from moh.supervisor.sandbox.plans import find_program
from moh.supervisor.settings.system import SYSTEM_POLICY, read_policy

_MECHANISMS = {"namespaces": "namespaces, Landlock and seccomp", "landlock": "Landlock and seccomp, without namespaces"}


def main(args: Namespace) -> int:
    read_policy(SYSTEM_POLICY).rules(Origin.SYSTEM)  # moh does not start under a broken one, so this raises too.

    async def examine() -> int:
        with ExitStack() as stack:
            confinement, findings = await Trial(stack).run()
        if args.json:
            report = {
                "mechanism": confinement.mechanism,
                "landlockAbi": confinement.landlock_abi,
                "guarantees": findings,
            }
            print(msgspec.json.encode(report).decode())
        else:
            print(f"Confined by {_MECHANISMS[confinement.mechanism]}; Landlock ABI {confinement.landlock_abi}.\n")
            for each in findings:
                stopped = f"{each.tried - len(each.got_through)} of {each.tried} attempts stopped"
                print(f"{'✓' if each.holds else '✕'} {each.guarantee:13} {stopped}")
                if each.got_through:
                    print(f"    a command could {'; '.join(each.got_through)}")
                if each.fix:
                    print(f"    fix: {each.fix}.")
            if not find_program("rg", "/nonexistent"):
                print("\nThe grep and glob tools need ripgrep: apt-get install ripgrep")
        return 0 if all(each.holds for each in findings) else 1

    return run_until_signal(examine)
