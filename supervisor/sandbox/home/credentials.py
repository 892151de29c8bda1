"""Taking the credentials out of settings. Each becomes a secret for reading its index, or is left out."""

import binascii
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from moh.policy.credentials import has_random_run, is_filler, looks_random, name_of, names_credential, user_is_token
from moh.policy.secrets import READING, SHORTEST_VALUE, Audience, Site, parse_path, parse_site
from moh.supervisor.secrets.vault import Secret, Vault

ADDRESS = re.compile(r"(?<![\w+/])([a-zA-Z][\w+]*:)?//(?:([^/\s]*)@)?([^/\s,|?#]+)([^\s,|?#]*)(\?[^\s,|#]*)?")
_PORTS = {"https": (443,), "http": (80,), "": (443, 80)}


def sites_of(address: str) -> tuple[Site, ...]:
    """None unless it is a web address. npm and Bundler leave the scheme out."""
    try:
        parts = urlsplit(address)
        site = parse_site(parts.netloc.rpartition("@")[2])
    except ValueError:
        return ()
    ports = _PORTS.get(parts.scheme.rpartition("+")[2], ())
    return (site,) if ports and site.port else tuple(Site(site.host, port) for port in ports)


def _encoded(text: str) -> str:
    return binascii.b2a_base64(text.encode(), newline=False).decode()


def _decoded(text: str) -> str:
    return binascii.a2b_base64(text + "==").decode()


class Credentials:
    def __init__(self, vault: Vault, authorities: Sequence[str]) -> None:
        self._vault, self._authorities = vault, tuple(authorities)
        self._values: dict[str, list[str]] = {}

    def trust_for(self, indexes: Sequence[Site]) -> None:
        """Gives the authorities to the secrets that the person has set up for these indexes."""
        for at, secret in enumerate(self._vault.secrets):
            if not secret.authorities and any(
                own.host == site.host for own in secret.audience.sites for site in indexes
            ):
                self._vault.secrets[at] = replace(secret, authorities=self._authorities)

    def keep(self, value: str, sites: tuple[Site, ...], under: str | None = None) -> str:
        """Returns the placeholder. `under` is the path that leads up to a token in an address. Raises ValueError."""
        if len(value) < SHORTEST_VALUE or not value.isprintable():
            raise ValueError
        kind = "credential" if under is None else "token in the address"
        known = self._values.setdefault(name := f"the {kind} of the index at {sites[0]}", [])
        if value not in known:
            known.append(value)
        if number := known.index(value):
            name += f" ({number + 1})"
        audience = Audience(sites, READING, () if under is None else (parse_path(under),))
        secret = Secret(name, value, audience, in_path=under is not None, authorities=self._authorities)
        return secret.placeholder if secret in self._vault.secrets else self._vault.keep(secret)

    def keep_pair(self, user: str, password: str, sites: tuple[Site, ...]) -> str:
        if not password:
            return self.keep(user, sites) if len(user) >= SHORTEST_VALUE else user
        if not user_is_token(user, password):
            return f"{user}:{self.keep(password, sites)}"
        is_fixed = is_filler(password) or len(password) < SHORTEST_VALUE
        return f"{self.keep(user, sites)}:{password if is_fixed else self.keep(password, sites)}"

    def for_setting(self, key: str, value: str, sites: tuple[Site, ...]) -> str:
        """What stands for a credential, in the form that its setting has. Raises ValueError."""
        is_pair = key.startswith("BUNDLE_") or name_of([key]).endswith("IDENT")
        if is_pair and (":" in value or key.startswith("BUNDLE_")):
            user, _, password = value.partition(":")
            if key.startswith("BUNDLE_"):
                user, password = unquote(user), unquote(password)
            return self.keep_pair(user, password, sites)
        if is_pair or re.search(r"(?i)(?:^|[:_])_auth$", key):
            user, _, password = _decoded(value).partition(":")
            pair = self.keep_pair(user, password, sites)
            return _encoded(pair if password else f"{pair}:")
        if re.search(r"(?i)(?:^|[:_])_password$", key):
            return _encoded(self.keep(_decoded(value), sites))
        return self.keep(value, sites)

    def in_addresses(self, text: str) -> str:
        """The text with placeholders in its addresses. Raises ValueError for a credential that none can stand for."""
        return ADDRESS.sub(self._in_address, text)

    def _in_address(self, found: re.Match[str]) -> str:
        scheme, login, host, path, query = (part or "" for part in found.groups())
        sites = sites_of(f"{scheme}//{host}")
        if query and any(names_credential(name_of([part])) or looks_random(part) for part in re.split("[&=]", query)):
            raise ValueError
        if not sites:
            # A password may hold a slash, or have no host after it.
            is_host_a_login = ":" in host and ("@" in host + path or looks_random(host.partition(":")[2]))
            if ":" in login or looks_random(login) or is_host_a_login:
                raise ValueError
            return found[0]
        if login and not re.fullmatch(r"(?:[^:]{0,15}:)?\$\{\w+\}", login):  # The variable may be one of `secrets`.
            user, _, password = login.partition(":")
            kept = self.keep_pair(unquote(user), unquote(password), sites).replace(unquote(user), user, 1)
            login = f"{kept}:@" if login.endswith(":") else f"{kept}@"
        return f"{scheme}//{login}{host}{self._in_path(path, sites)}{query}"

    def _in_path(self, path: str, sites: tuple[Site, ...]) -> str:
        names = path.split("/")
        # conda's tokens follow `/t/`. Azure and others name their feeds by UUIDs, which are no secrets.
        tokens = [at for at, name in enumerate(names) if at and (has_random_run(name) or names[at - 1] == "t") and name]
        if len(tokens) > 1:
            raise ValueError
        for at in tokens:
            names[at] = self.keep(names[at], sites, under="/".join(names[:at]) or "/")
        return "/".join(names)
