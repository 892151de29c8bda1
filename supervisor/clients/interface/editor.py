"""Editing a text in the person's own editor.

The editor runs with all the person's rights. So it is never a program of the project, it does not start in the
project, and its file is in moh's state, which no command can write and only YOLO shows to one.
"""

import asyncio
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.environment import search_path
from moh.supervisor.sandbox.ways import leads_into, without_project

_GRACE = 2  # Seconds for an editor to put the terminal back when moh must end.


class Editor(NamedTuple):
    words: list[str]
    env: dict[str, str]


class Outcome(NamedTuple):
    saved: str
    failure: str = ""


def find(project: str) -> Editor:
    setting = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip() or "vi"
    try:
        name, *arguments = map(os.path.expanduser, shlex.split(setting))
    except ValueError as error:
        raise UsageError(
            f"the editor `{setting}` cannot be read: {str(error).lower()}. Mend $VISUAL or $EDITOR."
        ) from None
    env = without_project(os.environ | {"PATH": ":".join(search_path())}, project)
    program = shutil.which(name, path=env.get("PATH", "")) if os.path.isabs(name) or "/" not in name else None
    if not program or any(leads_into(word, project) for word in (program, *arguments)):
        raise UsageError(
            f"the editor `{setting}` was not started. Set $VISUAL or $EDITOR to a program on PATH or a full path,"
            " with no file of the project."
        )
    return Editor([program, *arguments], env)


async def _run(editor: Editor, file: Path) -> int:
    env = editor.env | {"PWD": str(file.parent)}
    process = await asyncio.create_subprocess_exec(*editor.words, file, cwd=file.parent, env=env)
    try:
        return await process.wait()
    except asyncio.CancelledError:  # moh is ending. What the editor has saved is still wanted.
        with suppress(ProcessLookupError):
            process.terminate()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _GRACE)
            process.kill()
        return await process.wait() or 1


async def edit(editor: Editor, text: str, state: str) -> Outcome:
    """Call it while the terminal is lent."""
    try:
        os.makedirs(state, 0o700, exist_ok=True)
        with TemporaryDirectory(prefix="draft-", dir=state, ignore_cleanup_errors=True) as folder:
            file = Path(folder, "message.md")
            file.touch(0o600)
            file.write_text(f"{text}\n" if text else "", "utf-8", "replace")
            code = await _run(editor, file)
            saved = file.read_text("utf-8-sig", "replace").removesuffix("\n")
    except OSError as error:
        return Outcome(text, f"the editor failed: {error.strerror}")
    if code:
        return Outcome(saved, f"the editor ended with {'signal' if code < 0 else 'code'} {abs(code)}")
    return Outcome(saved)
