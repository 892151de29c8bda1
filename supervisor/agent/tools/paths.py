"""Paths as the model writes them, which may start with `$TMPDIR` as in a command."""

import re
from typing import Annotated

from msgspec import Meta

from moh.policy.fence import within
from moh.supervisor.agent.tools.tool import ToolContext

Path = Annotated[str, Meta(min_length=1, max_length=4096, pattern="^[^\\x00]*$")]
_TMPDIR = re.compile(r"\$(?:TMPDIR|\{TMPDIR\})(?=/|\Z)")


def expanded(context: ToolContext, path: str) -> str:
    found = _TMPDIR.match(path)
    return context.sandbox.scratch + path[found.end() :] if found else path


def abbreviated(context: ToolContext, path: str) -> str:
    """Commands may see the scratch folder at another path, so the model is told of it only as `$TMPDIR`."""
    scratch = context.sandbox.scratch
    return "$TMPDIR" + path.removeprefix(scratch) if within(path, scratch) else path
