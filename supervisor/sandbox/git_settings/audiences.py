"""Which hosts each of git's credentials is for."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from moh.policy.secrets import Audience, Site, parse_site
from moh.supervisor.sandbox.git_settings.personal import PersonalSettings
from moh.supervisor.sandbox.git_settings.project import RepositorySettings
from moh.supervisor.secrets.vault import Secret

_PORTS = {"http": 80, "https": 443}


def secrets(personal: PersonalSettings, project: RepositorySettings) -> Iterator[Secret]:
    for credential in (*personal.credentials, *project.credentials):
        if credential.address is None or not credential.value.isprintable():
            continue
        if credential.address and "*" not in credential.address:
            sites = _sites([credential.address])
        else:
            rewrites = [*personal.settings, *project.settings]
            remotes = _sites([each for address in project.remotes for each in _rewritten(address, rewrites)])
            sites = [site for site in remotes if _matches(credential.address, site)]
        if sites:
            authorities = _authorities(personal.settings, sites)
            yield Secret(credential.name, credential.value, Audience(tuple(sites)), authorities=authorities)


def _host_and_port(address: str) -> str:
    """Raises ValueError or KeyError, unless it is for HTTP."""
    parts = urlsplit(address)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname or ""
    usual_port = _PORTS[parts.scheme]
    return f"{host}:{parts.port or usual_port}"


def _sites(addresses: Sequence[str]) -> list[Site]:
    sites = []
    for address in addresses:
        try:
            sites.append(parse_site(_host_and_port(address)))
        except (ValueError, KeyError):
            continue
    return list(dict.fromkeys(sites))


def _matches(pattern: str, site: Site) -> bool:
    """As the address in `http.ADDRESS.*` does, in which `*` stands for one part of a name. An empty one matches all."""
    try:
        wanted = _host_and_port(pattern)
    except (ValueError, KeyError):
        return not pattern
    return wanted == str(site) or (wanted.count(".") == str(site).count(".") and fnmatchcase(str(site), wanted))


def _rewritten(address: str, settings: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Where git goes for this address, to fetch and to push."""
    for name in ("insteadof", "pushinsteadof"):
        bases = {
            value: key.removeprefix("url.").removesuffix(f".{name}")
            for key, value in reversed(settings)
            if key.startswith("url.") and key.endswith(f".{name}") and address.startswith(value)
        }
        if bases:
            longest = max(bases, key=len)
            yield bases[longest] + address.removeprefix(longest)
        elif name == "insteadof":
            yield address


def _authorities(settings: Sequence[tuple[str, str]], sites: Sequence[Site]) -> tuple[str, ...]:
    files = [
        os.path.expanduser(value)
        for key, value in settings
        if key.startswith("http.") and key.endswith(".sslcainfo")
        if any(_matches(key.removeprefix("http.").rpartition(".")[0], site) for site in sites)
    ]
    return tuple(path for path in dict.fromkeys(files) if os.path.isabs(path) and os.path.isfile(path))
