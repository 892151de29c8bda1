"""The editor's MCP servers. Each gets the jail and the questions of a server that has no `sandbox` key."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from moh.supervisor.clients.acp.messages import EditorServer
from moh.supervisor.settings.mcp import VARIABLE, server_name
from moh.supervisor.settings.values import HEADER_NAME, McpServer, Settings


def with_servers(settings: Settings, given: Iterable[EditorServer]) -> Settings:
    servers, notices = list(settings.mcp_servers), list(settings.notices)
    for server in given:
        if why := _why_not(server, [each.name for each in servers]):
            notices.append(f"the editor's MCP server {server.name} is left out: {why}")
        else:
            servers.append(_setting(server))
    return replace(settings, mcp_servers=tuple(servers), notices=tuple(notices))


def _why_not(server: EditorServer, taken: list[str]) -> str | None:
    if server_name(server.name) in taken:  # Rules for that name were written for the other.
        return "another server has its name"
    if server.type not in ("stdio", "http") or not (server.url if server.type == "http" else server.command):
        return "moh needs a command, or the address of a Streamable HTTP server"
    if not all(re.fullmatch(HEADER_NAME, header.name) for header in server.headers):
        return "a header's name has only letters, digits and dashes"
    texts = [server.command, server.url, *server.args, *(each.value for each in server.env + server.headers)]
    if any(map(VARIABLE.search, texts)):  # An editor may take its servers from the project, without moh's consent.
        return "only moh's own settings can hand a ${VARIABLE} to a server. Move it to config.json"
    return None


def _setting(server: EditorServer) -> McpServer:
    name = server_name(server.name)
    if server.type == "http":
        return McpServer(name, url=server.url, headers=tuple((each.name, each.value) for each in server.headers))
    return McpServer(name, (server.command, *server.args), tuple((each.name, each.value) for each in server.env))
