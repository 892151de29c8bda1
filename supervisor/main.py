"""The entry point: parse the command line, start a worker early, run one command."""

import errno
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

from moh.supervisor.arguments import parse
from moh.supervisor.errors import Failure
from moh.supervisor.terminal import tell, tell_last_lines
from moh.worker.launcher import WorkerProcess

# Starting makes fewer objects than this, and no garbage worth finding, so the collector first runs afterwards.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_START_A_JAIL_AT_ONCE = (None, "run", "exec", "wrap")
_START_A_JAIL = (*_START_A_JAIL_AT_ONCE, "acp", "mcp", "doctor")
_OLD_BUILD = (
    "this Python was built for an older Linux, as conda's are, and lacks calls that the sandbox needs. "
    "Install moh with your distribution's Python, or with one from pyenv."
)


def _fill_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, so that a worker's socket cannot get its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _run_command() -> int:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _fill_closed_streams()
    # What the locale cannot spell is escaped, as on stderr.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Cancels as SIGINT does, until an engine listens.
    args = parse(sys.argv[1:])
    try:
        if sys.platform != "linux" and args.command != "manual":
            raise Failure(f"its sandbox needs Linux, and this is {sys.platform}. Use a Linux VM, a container or WSL 2.")
        if args.command in _START_A_JAIL and not (hasattr(os, "pidfd_open") and hasattr(os, "memfd_create")):
            raise Failure(_OLD_BUILD)
        if args.command in _START_A_JAIL_AT_ONCE:
            args.worker = WorkerProcess()  # It loads on another core while this process does.
        # Only the chosen command is imported, as the others would slow the start.
        code: int = import_module(f"moh.supervisor.commands.{args.command or 'interface'}").main(args)
        sys.stdout.flush()
    except Failure as failure:
        tell(f"moh: {failure}")
        return failure.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        tell(f"moh: a write failed: {error.strerror}. Make room, and run it again.")
        return 1
    return code


def main() -> None:
    code = _run_command()
    with suppress(OSError):
        sys.stdout.flush()
    tell_last_lines()
    os._exit(code)  # All is written. Taking the interpreter apart would cost as much as five steps.
