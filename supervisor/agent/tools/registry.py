"""The tools that one agent has: describing them to the model, and parsing its calls."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Protocol

import msgspec

from moh.supervisor.agent.tools.tool import Tool
from moh.supervisor.conversations.events import Call
from moh.supervisor.providers.model import ToolSpec

_FOR_THE_MODEL = ("type", "enum", "description")


class BadCall(Exception):
    """The message is for the model."""


class OutsideTools(Protocol):
    """Tools that other programs define."""

    specs: list[ToolSpec]

    async def settle(self, window: int | None) -> None:
        """Fixes `specs`, before the first request. `window` is the model's, in tokens."""

    def parse(self, call: Call) -> Tool | None:
        """None if the call is for none of them."""


class ToolRegistry:
    def __init__(self, tools: Iterable[type[Tool]]) -> None:
        self._tools: dict[str, type[Tool]] = {}
        self._specs: list[ToolSpec] | None = None
        self.outside: OutsideTools | None = None
        for tool in tools:
            self.add(tool)

    def add(self, tool: type[Tool]) -> None:
        if tool.name in self._tools:
            raise ValueError(f"there is a tool named {tool.name} already")
        self._tools[tool.name], self._specs = tool, None

    def remove(self, name: str) -> None:
        del self._tools[name]
        self._specs = None

    def without(self, *names: str) -> "ToolRegistry":
        fewer = ToolRegistry(tool for name, tool in self._tools.items() if name not in names)
        fewer.outside = self.outside
        return fewer

    def specs(self) -> list[ToolSpec]:
        if self._specs is None:
            references, schemas = msgspec.json.schema_components(self._tools.values(), ref_template="{name}")
            pairs = zip(self._tools.values(), references, strict=True)
            self._specs = [_spec(tool, reference, schemas) for tool, reference in pairs]
        return self._specs + self.outside.specs if self.outside else self._specs

    def parse(self, call: Call) -> Tool:
        if (tool := self._tools.get(call.name)) is None:
            if self.outside and (parsed := self.outside.parse(call)):
                return parsed
            names = ", ".join(each.name for each in self.specs())
            raise BadCall(f"There is no tool {call.name[:100]!r}. The tools are: {names}.")
        try:
            given = msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
            return msgspec.convert(_without_blanks(tool, given), tool, strict=False)  # Models write "5" for 5.
        except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
            names = ", ".join(field.encode_name for field in msgspec.structs.fields(tool))
            raise BadCall(f"Bad arguments: {error}. {call.name} takes a JSON object with: {names}.") from None


def _without_blanks(tool: type[Tool], given: dict[str, Any]) -> dict[str, Any]:
    """Drops the nulls and blanks that models give for arguments they do not need. Refuses any other unused value."""
    defaults, action = _defaults(tool), str(given.get("action"))
    used = tool.arguments_by_action.get(action)
    meant = {}
    for name, value in given.items():
        if name in defaults and used is not None and name not in used:
            if value and value != defaults[name]:
                takes = " and ".join(used) or "no other argument"
                raise BadCall(f"Bad arguments: {action} has no use for {name}, so nothing was done. It takes {takes}.")
        elif value is not None and not (value == "" and name in defaults and name not in tool.may_be_empty):
            meant[name] = value
    return meant


@cache
def _defaults(tool: type[Tool]) -> dict[str, object]:
    return {field.encode_name: field.default for field in msgspec.structs.fields(tool) if not field.required}


def _plain(schema: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """The part of JSON Schema that every service takes, with each reference written out.

    An optional argument is one that is not required.
    """
    schema = {**schema, **schema.get("anyOf", [{}])[0]}
    if "$ref" in schema:
        struct = named[schema["$ref"]]
        properties = {name: _plain(each, named) for name, each in struct["properties"].items()}
        return {"type": "object", "properties": properties, "required": struct["required"]}
    plain: dict[str, Any] = {"type": "string"} | {key: schema[key] for key in _FOR_THE_MODEL if key in schema}
    return plain | {"items": _plain(schema["items"], named)} if "items" in schema else plain


def _spec(tool: type[Tool], reference: dict[str, Any], named: dict[str, Any]) -> ToolSpec:
    return ToolSpec(tool.name, " ".join((tool.__doc__ or "").split()), _plain(reference, named))
