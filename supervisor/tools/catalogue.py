"""The tools that the model has."""

from functools import cache
from typing import Any

import msgspec

from moh.supervisor.conversations.events import Call
from moh.supervisor.providers.model import ToolSpec
from moh.supervisor.tools.browser import BrowserTool
from moh.supervisor.tools.fetch import FetchTool
from moh.supervisor.tools.files import Edit, Glob, Grep, Read, Write
from moh.supervisor.tools.shell import Bash, JobTool
from moh.supervisor.tools.tool import Tool

_TOOLS = {tool.name: tool for tool in (Bash, Read, Write, Edit, Glob, Grep, JobTool, FetchTool, BrowserTool)}
_FOR_THE_MODEL = ("type", "enum", "items", "description")


class BadCall(Exception):
    """The message is for the model."""


def parse(call: Call) -> Tool:
    if call.name not in _TOOLS:
        raise BadCall(f"There is no tool {call.name[:100]!r}. The tools are: {', '.join(_TOOLS)}.")
    try:
        given = msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
        # Models write null for an argument that they leave out, and "5" for 5.
        return msgspec.convert({k: v for k, v in given.items() if v is not None}, _TOOLS[call.name], strict=False)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        names = ", ".join(field.encode_name for field in msgspec.structs.fields(_TOOLS[call.name]))
        raise BadCall(f"Bad arguments: {error}. {call.name} takes a JSON object with: {names}.") from None


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """The part of JSON Schema that every service takes. An optional argument is one that is not required."""
    schema = {**schema, **schema.get("anyOf", [{}])[0]}
    return {"type": "string"} | {key: schema[key] for key in _FOR_THE_MODEL if key in schema}


@cache
def specs() -> list[ToolSpec]:
    _, schemas = msgspec.json.schema_components(_TOOLS.values())
    return [
        ToolSpec(
            name,
            " ".join((tool.__doc__ or "").split()),
            {
                "type": "object",
                "properties": {key: _plain(each) for key, each in schemas[tool.__name__]["properties"].items()},
                "required": schemas[tool.__name__]["required"],
            },
        )
        for name, tool in _TOOLS.items()
    ]
