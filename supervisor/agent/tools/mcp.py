"""The tools of MCP servers, as the model gets them.

The list is settled before the first request and stays as it is, so that a service's cached prefix stays good. What is
not in it by then, or would take too much of the window, is reached through one tool, `mcp`.
"""

import json
import re
from hashlib import sha256
from typing import Any

import msgspec
import trio

from moh.policy.verdicts import Decision
from moh.supervisor.agent.tools.pictures import image_of
from moh.supervisor.agent.tools.registry import BadCall
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import Call, Status
from moh.supervisor.conversations.truncation import HeadAndTail
from moh.supervisor.gate.mcp import ServerGate
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.providers.model import ToolSpec
from moh.supervisor.sandbox.mcp.context import ServerContext
from moh.supervisor.sandbox.mcp.server import RunningServer
from moh.worker.protocol.steps import ServerTool

WAIT_SECONDS = 5  # For the servers, before a conversation's first request.
MAX_LISTED, MAX_LISTED_SIZE = 64, 40_000  # Tools, and characters of their definitions. OpenAI takes 128 tools.
_MAX_NAMES = 1500  # Characters for the names of one server's other tools.
_CHARACTERS_PER_TOKEN, _SHARE_OF_WINDOW = 4, 10
_BY_NAME = "mcp"
_BY_NAME_TAKES = {
    "type": "object",
    "properties": {
        "server": {"type": "string"},
        "tool": {"type": "string", "description": "Leave it out to list the server's tools."},
        "arguments": {"type": "string", "description": "A JSON object. Leave it out to get the tool's schema."},
    },
    "required": ["server"],
}


def model_name(server: str, tool: str) -> str:
    """`SERVER__TOOL`, or one like it that every service takes."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]|\A(?=[0-9])", "_", f"{server[:24]}__{tool}")
    return f"{plain[:55]}_{sha256(name.encode()).hexdigest()[:8]}"


def _usable(server: RunningServer, gate: ServerGate) -> list[ServerTool]:
    return [tool for tool in server.tools.values() if gate.decision(server.name, tool.name) is not Decision.DENY]


def _fitted(context: ToolContext, text: str) -> str:
    kept = HeadAndTail()
    kept.add(context.redactor.hide(text).encode())
    return kept.take().decode(errors="replace")


class McpTool(Tool, frozen=True):
    """A call to a server's tool. With no arguments it asks for the tool's schema, and with no tool for the list."""

    called: str  # The name that the model used.
    gate: ServerGate
    server: RunningServer
    tool: str | None
    arguments: dict[str, Any] | None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.called

    def summary(self) -> str:
        subject = "/".join(filter(None, (self.server.name, self.tool))) if self.called == _BY_NAME else ""
        return f"{subject} {json.dumps(self.arguments, ensure_ascii=False) if self.arguments else ''}".strip()

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        server, gate = self.server, self.gate
        if self.tool or gate.is_denied(server.name):
            await gate.refuse_if_denied(step, server.name, self.tool or "")
        if not server.tools:
            await server.ready()
        if self.tool is None:
            lines = (f"{each.name}: {' '.join(each.description.split())[:120]}" for each in _usable(server, gate))
            return ToolOutput(_fitted(context, "\n".join(lines) or "It has no tools."))
        for _ in range(2):  # The second time, the tool has changed, and passes the gate as it now is.
            if (tool := server.tools.get(self.tool)) is None:
                names = ", ".join(each.name for each in _usable(server, gate))
                raise StepFailed(f"{server.name} has no tool {self.tool}. It has: {names[:_MAX_NAMES]}")
            if self.arguments is None:
                return ToolOutput(_fitted(context, f"{tool.description}\n{json.dumps(tool.schema)}"))
            if result := await server.call(await gate.clear_call(step, server.name, tool, self.arguments)):
                images = tuple(map(image_of, result.pictures))
                status: Status = "error" if result.is_error else "ok"
                text = _fitted(context, result.text)
                return ToolOutput(text, status, image=next(iter(images), None), more_images=images[1:])
        raise StepFailed("the tool keeps changing, so it was not called")


class _ByName(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    server: str
    tool: str | None = None
    arguments: str | dict[str, Any] | None = None


class ServerTools:
    def __init__(self, context: ServerContext) -> None:
        self.servers = {setting.name: RunningServer(setting, context) for setting in context.setup.settings.mcp_servers}
        self.gate = context.gate
        self.specs: list[ToolSpec] = []
        self._listed: dict[str, tuple[RunningServer, str]] = {}  # By the model's name.
        self._is_started = self._is_settled = False

    @property
    def _wanted(self) -> list[RunningServer]:
        return [server for server in self.servers.values() if not self.gate.is_denied(server.name)]

    def start_soon(self, *, update: bool = False) -> None:
        if not self._is_started:
            self._is_started = True
            for server in self._wanted:
                server.start_soon(update=update)

    async def settle(self, window: int | None) -> None:
        if self._is_settled:
            return
        self.start_soon()
        with trio.move_on_after(WAIT_SECONDS):
            for server in self._wanted:
                await server.settled()
        self._is_settled = True
        room = min(MAX_LISTED_SIZE, window * _CHARACTERS_PER_TOKEN // _SHARE_OF_WINDOW) if window else MAX_LISTED_SIZE
        unlisted = []
        for server in self._wanted:
            tools = _usable(server, self.gate)
            listed = [tool for tool in tools if tool.is_portable]
            size = len(msgspec.json.encode(listed))
            if size <= room and len(self.specs) + len(listed) <= MAX_LISTED:
                room -= size
                for tool in listed:
                    self._list(server, tool)
            others = [tool.name for tool in tools if (server, tool.name) not in self._listed.values()]
            if others or not (server.is_running or server.failure):
                unlisted.append(f"- {server.name}: {', '.join(others)[:_MAX_NAMES] or 'list them to see'}")
        if unlisted:
            about = (
                "Lists, describes and calls more tools, of these MCP servers. Get a tool's schema before you call it."
            )
            self.specs.append(ToolSpec(_BY_NAME, "\n".join([about, *unlisted]), _BY_NAME_TAKES))

    def _list(self, server: RunningServer, tool: ServerTool) -> None:
        if (name := model_name(server.name, tool.name)) not in self._listed:
            self._listed[name] = server, tool.name
            # Some services refuse `$schema`, and some a schema with no `properties`.
            schema = {key: value for key, value in tool.schema.items() if key != "$schema"}
            schema.setdefault("properties", {})
            self.specs.append(ToolSpec(name, tool.description or tool.name, schema))

    def parse(self, call: Call) -> Tool | None:
        """None if the call names no server."""
        try:
            if call.name == _BY_NAME:
                return self._by_name(msgspec.json.decode(call.arguments or "{}", type=_ByName))
            prefix, _, rest = call.name.partition("__")
            server, tool = self._listed.get(call.name) or (self.servers.get(prefix), rest)
            return McpTool(call.name, self.gate, server, tool, _object(call.arguments)) if server and tool else None
        except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
            raise BadCall(f"Bad arguments: {error}. {call.name} takes a JSON object.") from None

    def _by_name(self, given: _ByName) -> Tool:
        if given.server not in self.servers:
            raise BadCall(f"There is no server {given.server[:100]!r}. The servers are: {', '.join(self.servers)}.")
        arguments = given.arguments
        if isinstance(arguments, str):
            arguments = _object(arguments) if arguments else None
        return McpTool(_BY_NAME, self.gate, self.servers[given.server], given.tool or None, arguments)

    async def close(self) -> None:
        async with trio.open_nursery() as nursery:
            for server in self.servers.values():
                nursery.start_soon(server.close)


def _object(text: str) -> dict[str, Any]:
    return msgspec.json.decode(text or "{}", type=dict[str, Any])
