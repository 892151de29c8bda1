"""`moh run`: one turn with no interface."""

import os
import sys
from argparse import Namespace
from codecs import BOM_UTF8
from typing import TYPE_CHECKING

from moh.policy.fence import within
from moh.supervisor.clients.answer_file import AnswerFile, open_stream, planted_link
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.settings.load import load
from moh.supervisor.settings.project import find_project, working_folder

if TYPE_CHECKING:
    from moh.supervisor.agent.answers import AnswerForm

MAX_PROMPT = 8 << 20


def _prompt(words: list[str]) -> str:
    data = os.fsencode(" ".join(words))
    if words[-1:] == ["-"]:
        piped = sys.stdin.buffer.read(len(BOM_UTF8) + MAX_PROMPT + 1).removeprefix(BOM_UTF8)
        if not piped.strip():
            raise UsageError("stdin is empty, though the prompt ends with -. Check the command that feeds it.")
        data = data.removesuffix(b" -") + b"\n\n" + piped if words[1:] else piped
    if len(data) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MB. Put the text in a file, and name the file.")
    try:
        prompt = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt is not UTF-8 (byte {error.start}). Convert it with iconv.") from None
    if not prompt.strip():
        raise UsageError('say what to do: moh run "fix the failing test", or `moh run -` to read it from stdin.')
    return prompt


def _destination(args: Namespace) -> AnswerFile | int | None:
    if args.output is None:
        return None
    cwd = working_folder(args.cwd)
    schema = args.output_schema and os.path.realpath(os.path.join(cwd, args.output_schema))
    if schema == os.path.normpath(os.path.join(cwd, args.output)):
        raise UsageError("--output would replace the file of --output-schema. Name another.")
    project = find_project(cwd)
    return open_stream(args.output, cwd, project) or AnswerFile(args.output, cwd, project)


def _schema(given: str, cwd: str, project: str) -> "AnswerForm":
    from moh.supervisor.agent.answer_schema import AnswerSchema  # Late: jsonschema is slow to load.

    path = os.path.join(cwd, given)
    if (link := planted_link(path, project)) and not within(os.path.realpath(path), project):
        raise UsageError(f"--output-schema {given}: {link} is a link that leaves the project. Name the real file.")
    return AnswerSchema(path)


def main(args: Namespace) -> int:
    destination = _destination(args)  # First, so that no later failure leaves an earlier run's answer.
    prompt, settings = _prompt(args.words), load(args)
    schema = None if args.output_schema is None else _schema(args.output_schema, settings.cwd, settings.project)
    setup = SandboxSetup(settings, args.worker)

    # Imported late, so that the engine loads while the worker builds the jail.
    from moh.supervisor.clients.headless import RunFlags, run_turn

    flags = RunFlags(
        prompt=prompt,
        resume=args.resume,
        plan=args.plan,
        max_iterations=args.max_iterations,
        max_cost=args.max_cost,
        max_tokens=args.max_tokens,
        timeout=args.timeout,
        fail_on_refusal=args.fail_on_refusal,
        schema=schema,
        destination=destination,
    )
    return run_turn(setup, flags)
