"""`moh run`: one turn with no interface."""

import os
import sys
from argparse import Namespace

from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.settings.load import load

MAX_PROMPT = 8 << 20


def _prompt(args: Namespace) -> str:
    if args.prompt is None and args.resume:  # In `moh run --resume PROMPT` the flag has taken it.
        args.prompt, args.resume = args.resume, ""
    data = sys.stdin.buffer.read(MAX_PROMPT + 1) if args.prompt == "-" else os.fsencode(args.prompt or "")
    if len(data) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MB. Put the text in a file, and name the file.")
    try:
        prompt = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt is not UTF-8 (byte {error.start}). Convert it with iconv.") from None
    if not prompt.strip():
        raise UsageError('say what to do: moh run "fix the failing test", or `moh run -` to read it from stdin.')
    return prompt


def main(args: Namespace) -> int:
    prompt, setup = _prompt(args), SandboxSetup(load(args), args.worker)

    # Imported late, so that the engine loads while the worker builds the jail.
    from moh.supervisor.clients.headless import run_turn

    return run_turn(setup, prompt, args.resume, args.max_iterations, args.plan)
