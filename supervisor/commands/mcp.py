"""`moh mcp`: install or update each MCP server, start it, and list its tools with what the rules say of them."""

import json
from argparse import Namespace

import msgspec
from msgspec import Struct

from moh.supervisor.agent.engine import open_engine
from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import Blocked, Event
from moh.supervisor.gate.client import Answer, Client, No, Question
from moh.supervisor.gate.mcp import ServerGate
from moh.supervisor.sandbox.mcp.server import RunningServer
from moh.supervisor.settings.load import load
from moh.supervisor.terminal import one_line, tell


class _Tool(Struct, frozen=True):
    name: str
    decision: str
    changed: bool
    description: str


class _Server(Struct, frozen=True):
    name: str
    source: str
    status: str
    error: str | None
    tools: list[_Tool]


class _Quiet(Client):
    async def answer(self, question: Question) -> Answer:
        return No("no one to ask")

    def show_event(self, event: Event, line: bytes) -> None:
        if isinstance(event, Blocked):
            tell(f"moh: {Describer().describe(event)}")

    def show_last_hash(self, digest: str) -> None:
        """Nothing was done that needs one."""


async def _report(server: RunningServer, gate: ServerGate) -> _Server:
    await server.settled()
    tools = [
        _Tool(tool.name, gate.decision(server.name, tool.name), gate.has_changed(server.name, tool), tool.description)
        for tool in server.tools.values()
    ]
    status = "denied" if gate.is_denied(server.name) else "failed" if server.failure else "ready"
    return _Server(server.name, server.setting.source, status, server.failure, tools)


def _show(servers: list[_Server]) -> None:
    if not servers:
        print('There are no MCP servers. Name one under "mcpServers" in config.json: see `moh manual mcp`.')
    for server in servers:
        lines = f"{server.name} ({server.source}): {server.error or server.status}".splitlines()
        print("\n    ".join(map(one_line, filter(None, lines))))
        for tool in server.tools:
            changed = " (changed, so it asks again)" if tool.changed else ""
            about = " ".join(tool.description.split())[:60]
            print(one_line(f"  {tool.decision:<5}  mcp:{server.name}/{tool.name}{changed}  {about}"))


def main(args: Namespace) -> int:
    settings, servers = load(args), list[_Server]()
    for notice in settings.notices:
        tell(f"moh: {one_line(notice)}")

    async def start_all() -> int:
        async with open_engine(settings, _Quiet(), attended=False, warm=False) as engine:
            if tools := engine.server_tools:
                tools.start_soon(update=True)
                servers.extend([await _report(server, tools.gate) for server in tools.servers.values()])
        return 0

    if settings.mcp_servers and (code := run_until_signal(start_all)):
        return code
    if args.json:
        print(json.dumps(msgspec.to_builtins(servers)))
    else:
        _show(servers)
    return 1 if any(server.error for server in servers) else 0
