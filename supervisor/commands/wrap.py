"""`moh wrap`: an interactive program, such as another agent, in the sandbox with a terminal of its own."""

import os
import shlex
from argparse import Namespace

from moh.supervisor.clients.wrap.setup import WrapSetup
from moh.supervisor.commands.exec import require_utf8
from moh.supervisor.settings.load import load


def main(args: Namespace) -> int:
    require_utf8(shlex.join(args.words))
    setup = WrapSetup(load(args), args.worker, args.words, has_terminal=os.isatty(0) and os.isatty(1))

    # Imported late, so that the engine loads while the worker builds the jail.
    from moh.supervisor.clients.wrap.client import run_wrapped

    return run_wrapped(setup)
