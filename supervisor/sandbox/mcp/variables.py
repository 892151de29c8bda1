"""Expanding the `${VARIABLES}` in a server's settings.

Guarantees: a secret's value is never expanded. The server gets its placeholder, and a vault that no other jail has.
Does not: hide a variable that is neither under `secrets` nor in a header. The server gets that as it is.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from moh.policy.secrets import Audience, Site
from moh.policy.urls import parse_url
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.home.credentials import names_credential
from moh.supervisor.secrets.vault import Secret, Vault
from moh.supervisor.settings.mcp import VARIABLE
from moh.supervisor.settings.values import McpServer, Settings

SHORTEST = 6  # A shorter value is no token, and would be found in other texts by chance.


def tokens_of(servers: Iterable[McpServer]) -> Iterator[str]:
    """The values that logs and the model must not see."""
    for server in servers:
        in_headers = [found["name"] for _, value in server.headers for found in VARIABLE.finditer(value)]
        texts = (*server.command, *dict(server.env).values(), server.url or "")
        others = [found["name"] for text in texts for found in VARIABLE.finditer(text)]
        values = [os.environ.get(name, "") for name in (*in_headers, *filter(names_credential, others))]
        values += [text for name, text in (*server.env, *server.headers) if names_credential(name) and "$" not in text]
        yield from (value.strip() for value in values if len(value.strip()) >= SHORTEST)


def site_of(url: str) -> Site:
    try:
        parsed = parse_url(url)
    except ValueError as error:
        raise Failure(f"its url is not an address: {error}") from None
    return Site(parsed.host, parsed.port)


def expanded(server: McpServer, settings: Settings, secrets: Mapping[str, Secret], vault: Vault) -> McpServer:
    """`secrets` are those of the settings that have a value. The ones that the server names are added to `vault`."""

    def value_of(found: re.Match[str], site: Site | None) -> str:
        name = found["name"]
        if name in secrets:
            return vault.keep(secrets[name])
        if any(setting.env == name for setting in settings.secrets):
            raise Failure(f"the secret {name} has no value")
        if not (value := os.environ.get(name)):
            if found["default"] is None:
                raise Failure(f"it needs the variable {name}, which is not set")
            return found["default"]
        if site and len(value.strip()) >= SHORTEST:
            return vault.keep(Secret(name, value.strip(), Audience((site,))))
        return value

    def expand(text: str, site: Site | None = None) -> str:
        return VARIABLE.sub(partial(value_of, site=site), text)

    url = server.url and expand(server.url)
    return replace(
        server,
        command=tuple(map(expand, server.command)),
        env=tuple((name, expand(value)) for name, value in server.env),
        url=url,
        headers=tuple((name, expand(value, site_of(url))) for name, value in server.headers) if url else (),
        cwd=server.cwd and expand(server.cwd),
        read=tuple(map(expand, server.read)),
        write=tuple(map(expand, server.write)),
    )
