"""Expanding the `${VARIABLES}` in a server's settings.

Guarantees: a secret's value is never expanded, nor a token's. The server gets a placeholder, and a vault that no other
jail has. A token is a variable in a header, or one whose name or setting's name says so.
Does not: hide from a server a password or a signing key, which the edge could not put in for it, or a variable that
the person passes to commands.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from moh.policy.credentials import name_of, names_credential
from moh.policy.secrets import SHORTEST_VALUE, Audience, Site, parse_site
from moh.policy.urls import parse_url
from moh.supervisor.errors import Failure
from moh.supervisor.secrets.vault import Secret, Vault
from moh.supervisor.settings.mcp import VARIABLE
from moh.supervisor.settings.values import McpServer, Settings

_NOT_FOR_A_HEADER = re.compile(r"PASS|PWD|SECRET|PRIVATE")
_THE_PROJECT = ("workspaceFolder", "CLAUDE_PROJECT_DIR")  # As editors and Claude Code name it.
_ASKED_FOR = re.compile(r"\$\{input:[^}]*\}")
_PASSWORD_IN_ADDRESS = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def _is_credential(value: str, *names: str) -> bool:
    """A path only says where one is kept."""
    is_named = any(names_credential(name_of([name])) for name in names)
    return is_named and len(value.strip()) >= SHORTEST_VALUE and not value.startswith(("/", "~/"))


def tokens_of(servers: Iterable[McpServer]) -> Iterator[str]:
    """The values that logs and the model must not see."""
    for server in servers:
        values = [os.environ.get(found["name"], "") for _, text in server.headers for found in VARIABLE.finditer(text)]
        for key, text in (*server.env, *server.headers, *(("", word) for word in (*server.command, server.url or ""))):
            given = {found["name"]: os.environ.get(found["name"], "") for found in VARIABLE.finditer(text)}
            for name, value in (given or {key: text}).items():
                values += _PASSWORD_IN_ADDRESS.findall(value)
                if _is_credential(value, name, key):
                    values.append(re.sub(r"(?i)^(?:Bearer|Basic|Token) ", "", value))
        yield from (value.strip() for value in values if len(value.strip()) >= SHORTEST_VALUE)


def site_of(url: str) -> Site:
    try:
        parsed = parse_url(url)
    except ValueError as error:
        raise Failure(f"its url is not an address: {error}") from None
    return Site(parsed.host, parsed.port)


def _named_sites(hosts: Iterable[str]) -> Iterator[Site]:
    for host in hosts:
        with suppress(ValueError):  # A wildcard or a range, under which anyone could have a host.
            yield parse_site(host)


def expanded(server: McpServer, settings: Settings, secrets: Mapping[str, Secret], vault: Vault) -> McpServer:
    """`secrets` are those of the settings that have a value. The ones that the server names are added to `vault`."""

    def is_token(value: str, name: str, key: str) -> bool:
        is_needed_whole = name in settings.sandbox.env or _NOT_FOR_A_HEADER.search(name_of([name, key]))
        return not (server.url or is_needed_whole) and _is_credential(value, name, key)

    def value_of(found: re.Match[str], key: str, site: Site | None) -> str:
        name = found["name"]
        if name in _THE_PROJECT:
            return settings.project
        if name in secrets:
            return vault.keep(secrets[name])
        if any(setting.env == name for setting in settings.secrets):
            raise Failure(f"the secret {name} has no value")
        if not (value := os.environ.get(name)):
            if found["default"] is None:
                raise Failure(f"it needs the variable {name}, which is not set")
            return found["default"]
        if site and len(value.strip()) >= SHORTEST_VALUE:
            return vault.keep(Secret(name, value.strip(), Audience((site,))))
        if is_token(value, name, key):
            secret = Secret(name, value.strip(), Audience(tuple(_named_sites(server.net))))
            if server.net and not secret.audience.sites:
                raise Failure(f"its token {name} goes only to a host that is named in full. Add that to sandbox.net")
            return vault.keep(secret) if server.net else secret.placeholder
        return value

    def expand(text: str, key: str = "", site: Site | None = None) -> str:
        if asked := _ASKED_FOR.search(text):
            raise Failure(f"moh does not ask for {asked[0]}. Put the value in a variable, and write ${{ITS_NAME}}")
        return VARIABLE.sub(partial(value_of, key=key, site=site), text)

    url = server.url and expand(server.url)
    return replace(
        server,
        command=tuple(map(expand, server.command)),
        env=tuple((name, expand(value, name)) for name, value in server.env),
        url=url,
        headers=tuple((name, expand(value, name, site_of(url))) for name, value in server.headers) if url else (),
        cwd=server.cwd and expand(server.cwd),
        read=tuple(map(expand, server.read)),
        write=tuple(map(expand, server.write)),
    )
