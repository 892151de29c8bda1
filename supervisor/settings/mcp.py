"""MCP servers as the settings name them: under `mcpServers`, or in a project's .mcp.json."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from moh.policy.fence import within
from moh.policy.patterns import parse_hosts
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.source import Source, read_source
from moh.supervisor.settings.values import HEADER_NAME, McpServer

VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^}]*))?\}")
_NEVER_CACHED = re.compile(r"(?:^|[=@ ])(?:git\+\w+://|git://|github:)|^--(?:refresh|no-cache)")


def starts_online(server: McpServer) -> bool:
    """Whether it has npx or uv fetch its code at each start, which they do for a git address."""
    program, *arguments = server.command or ("",)
    return os.path.basename(program) in ("npx", "uvx", "uv") and any(map(_NEVER_CACHED.search, arguments))


def server_name(written: str) -> str:
    """The name that rules and the model use, for one that may have spaces or signs in it."""
    return re.sub(r"[^A-Za-z0-9_.-]+|_{2,}", "-", written)[:64].strip("_.-") or "server"


def parse_servers(source: Source, content: dict[str, Any]) -> Iterator[McpServer]:
    """`content` is the validated file."""
    names = set()
    for written, item in content.get("mcpServers", {}).items():
        at, name, sandbox = ("mcpServers", written), server_name(written), item.get("sandbox", {})
        if name in names:
            raise source.error(at, f'an earlier server goes by "{name}" too. Rename one.')
        names.add(name)
        if ("command" in item) == ("url" in item):
            raise source.error(at, 'a server has either a "command" or a "url". Give it one of them.')
        if not all(re.fullmatch(HEADER_NAME, header) for header in item.get("headers", ())):
            raise source.error((*at, "headers"), "a header's name has only letters, digits and dashes.")
        for index, host in enumerate(sandbox.get("net", ())):
            try:
                parse_hosts(host, denying=False)
            except ValueError as error:
                raise source.error((*at, "sandbox", "net", index), f"{error}.") from None
        if not item.get("disabled"):
            yield McpServer(
                name,
                command=(item["command"], *item.get("args", ())) if "command" in item else (),
                env=tuple(item.get("env", {}).items()),
                url=item.get("url"),
                headers=tuple(item.get("headers", {}).items()),
                transport=item.get("type"),
                cwd=item.get("cwd"),
                read=tuple(sandbox.get("read", ())),
                write=tuple(sandbox.get("write", ())),
                net=tuple(sandbox.get("net", ())),
                source=source.path,
            )


def read_mcp_file(project: str) -> Source | None:
    path = os.path.join(project, ".mcp.json")
    if not within(os.path.realpath(path), project):
        raise UsageError(f"{path} is a link out of its folder, which moh does not follow. Put a copy in its place.")
    return read_source(path)


def servers_in(mcp_file: Source) -> tuple[McpServer, ...]:
    from moh.supervisor.settings.schema import MCP_FILE, validate  # Late: only a run with this file needs it.

    try:
        return tuple(parse_servers(mcp_file, validate(mcp_file, MCP_FILE)))
    except UsageError as error:  # It becomes a notice, which is one line.
        raise UsageError(" ".join(str(error).splitlines())) from None


def described(server: McpServer) -> str:
    """All that consent gives it. The values of headers are left out, as they may be keys."""
    words = [*(f"{name}={value}" for name, value in server.env), *server.command]
    parts = [f"at {server.url}" if server.url else f"runs {shlex.join(words)}"]
    sent = dict.fromkeys(f"${found['name']}" for _, value in server.headers for found in VARIABLE.finditer(value))
    more = {
        "starts in": [server.cwd] if server.cwd else [],
        "is sent": [*sent, *(f"the header {name}" for name, _ in server.headers)],
        "reads": server.read,
        "writes": server.write,
        "connects to": server.net,
        "starts with": ["the commands' network"] if starts_online(server) else [],
    }
    return "; ".join([*parts, *(f"{verb} {', '.join(items)}" for verb, items in more.items() if items)])
