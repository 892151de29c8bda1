"""Taking the credentials out of settings. Each becomes a secret for reading its index, or is left out.

A credential is known by its setting's name, by its place in an address, or by looking random.
Not found: a short password under a name that says nothing.
"""

import binascii
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from moh.policy.secrets import READING, SHORTEST_VALUE, Audience, Site, parse_path, parse_site
from moh.supervisor.secrets.vault import Secret, Vault

ADDRESS = re.compile(r"(?<![\w+/])([a-zA-Z][\w+]*:)?//(?:([^/\s]*)@)?([^/\s,|?#]+)([^\s,|?#]*)(\?[^\s,|#]*)?")
_CREDENTIAL = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTHORIZATION|HEADERS?(?:_|$)|(?:KEY|AUTH|IDENT)(?:_|$)|KEYFILE"
    r"|(?<!BY)(?<!COM)(?:PASS|PWD?|PAT|OTP)(?:_|$)|CLIENT_?CERT"
)
# These stand beside a credential, or say where it comes from.
_BESIDE_ONE = re.compile(r".*(?:_ID|NAME|USER|SCHEME|PROVIDERS?|AUTH_TYPE|MIRROROF)|PATCH_.*")
_PLACE = re.compile(r".*(?:URL|INDEX|REGISTRY|SERVER|SERVICE)")
_RANDOM = re.compile(r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{16}|[a-zA-Z\d]{24}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PORTS = {"https": (443,), "http": (80,), "": (443, 80)}


def name_of(keys: Iterable[str]) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", "_".join(keys).upper()).strip("_")


def names_credential(name: str, value: str = "/") -> bool:
    """`@auth0:registry` holds an address, and `pypi-token.my-registry` does not."""
    is_place = "/" in value and _PLACE.fullmatch(name)
    return bool(_CREDENTIAL.search(name)) and not _BESIDE_ONE.fullmatch(name) and not is_place


def looks_random(word: str) -> bool:
    """The names of options do not count, nor do paths: Nix has a hash in each."""
    value = re.sub(r"^-[\w.:+-]*=?", "", word)
    return bool(_RANDOM.search(value) or _UUID.search(value)) and not re.match(r"(?:[\w.-]*=)?(?:file://)?[/~]", value)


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
        """Some indexes take the token as the user's name, with no password or a fixed one."""
        if not password:
            return self.keep(user, sites) if len(user) >= SHORTEST_VALUE else user
        if password == "x-oauth-basic" or (looks_random(user) and len(password) < SHORTEST_VALUE):
            return f"{self.keep(user, sites)}:{password}"
        return f"{self.keep(user, sites) if looks_random(user) else user}:{self.keep(password, sites)}"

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
            if ":" in login or looks_random(login) or (":" in host and "@" in path):  # A password may hold a slash.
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
        tokens = [at for at, name in enumerate(names) if at and (_RANDOM.search(name) or names[at - 1] == "t") and name]
        if len(tokens) > 1:
            raise ValueError
        for at in tokens:
            names[at] = self.keep(names[at], sites, under="/".join(names[:at]) or "/")
        return "/".join(names)
