"""Which requests a secret's value may go into, and what commands hold in its place. No value is known here."""

import re
from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct

from moh.policy.addresses import LOCALHOST, parse_host, parse_port, split_port
from moh.policy.globs import Glob, parse_glob
from moh.policy.urls import parse_url

PLACEHOLDER = re.compile(r"moh_secret_[0-9a-f]{24}")
SHORTEST_VALUE = 6  # A shorter one would be found in replies by chance, and spoil them.
READING = ("GET", "HEAD")
_NEVER = ("TRACE", "CONNECT")  # The first sends the request back, and the second sends it on.


def placeholder(name: str) -> str:
    """It follows from the name alone, so it tells nothing of the value, and what a tool saves with it stays usable."""
    return f"moh_secret_{sha256(name.encode(errors='surrogateescape')).hexdigest()[:24]}"


class Site(Struct, frozen=True):
    host: str  # A name or an address, in its one spelling.
    port: int | None = None  # None for any.

    def covers(self, host: str, port: int | None) -> bool:
        """Whether a connection is one to this site. One to `localhost` is known only by its address."""
        is_local = host in ("127.0.0.1", "::1") and self.host.rpartition(".")[2] == LOCALHOST
        return (self.host == host or is_local) and self.port in (None, port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def parse_site(text: str) -> Site:
    """Raises ValueError. The message does not repeat the text, which may be a value typed in the wrong place."""
    host, port = split_port(text)
    try:
        return Site(parse_host(host)[0], None if port is None else parse_port(port))
    except ValueError:
        raise ValueError(
            "a secret's host is one name or address, with no wildcard, scheme or path, such as npm.example.com:8443"
        ) from None


def parse_path(text: str) -> Glob:
    """A path such as `/repos/acme/*`, with all that lies under it. Raises ValueError."""
    if not text.startswith("/") or re.search(r"[?#]", text):
        raise ValueError("a secret's path starts with / and has no query, as in /repos/acme")
    return parse_glob([name for name in text.split("/") if name], deep=True)


class Audience(Struct, frozen=True):
    """The requests that get a value."""

    sites: tuple[Site, ...]
    methods: tuple[str, ...] = ()  # With none, any.
    paths: tuple[Glob, ...] = ()  # With none, any.

    def objection(self, method: str, target: str, overrides: Iterable[str] = ()) -> str | None:
        """Why a request to one of the sites gets no value. `overrides` are methods that its headers ask for instead."""
        for each in (method, *overrides):
            if each.upper() in _NEVER or (self.methods and each not in self.methods):
                return f"it is not for the method {each[:20]}"
        if not target.startswith("/"):
            return "the request does not name a path on that host"
        return None if not self.paths or self._covers(target) else "it is not for that path"

    def _covers(self, target: str) -> bool:
        """Servers differ on dots, `;` and escapes in a path, so it must be covered however it is read."""
        try:
            readings = parse_url(f"http://host{target}").readings
        except ValueError:
            return False
        if re.search(r"(?i)(?:/|%2f|%5c)(?:\.|%2e){1,2}(?![\w.-])|%25|#", target.partition("?")[0]):
            return False
        return all(any(glob.matches(names) for glob in self.paths) for names in readings)
