"""`moh exec`: one command through the gate and the sandbox, with no model."""

import shlex
from argparse import Namespace

from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.settings.load import load


def require_utf8(command: str) -> None:
    if command.encode(errors="replace").decode() != command:
        raise UsageError("the command is not UTF-8. Spell other bytes as $'\\xNN'.")


def main(args: Namespace) -> int:
    command = args.words[0] if len(args.words) == 1 else shlex.join(args.words)
    require_utf8(command)
    setup = SandboxSetup(load(args), args.worker)

    # Imported late, so that the engine loads while the worker builds the jail.
    from moh.supervisor.clients.exec import run_command

    return run_command(setup, command, args.timeout, tuple(args.path or ()))
