"""Putting values into one request. Nothing here does I/O.

Guarantees: a value goes only into a request that names the very host and port that were dialled, and that its
audience covers. Each request of a connection is judged alone.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress

import h11

from moh.policy.secrets import Site, parse_site
from moh.supervisor.secrets.scrubber import escapes, spellings
from moh.supervisor.secrets.vault import Secret

_BASIC = re.compile(rb"(?i)(basic +)([a-z0-9+/]+=*)")
_OTHER_METHOD = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# Servers behind a proxy take these in place of the host or the path.
_OTHER_PLACE = (b"forwarded", b"x-forwarded-host", b"x-host", b"x-original-url", b"x-rewrite-url")


class Outgoing:
    """A command's request as the host is to get it."""

    def __init__(
        self,
        request: h11.Request,
        dialled: Site,
        secrets: Sequence[Secret],
        unfit: str | None,
        withheld: Callable[[Secret, str], None],
    ) -> None:
        """`secrets` are those for the dialled site. `unfit` says why this connection may carry none."""
        self._given, self._dialled = request, dialled
        objections = [(secret, unfit or self._objection(secret)) for secret in secrets]
        # Of those that share a placeholder, the first.
        self._granted = {secret.placeholder: secret for secret, objection in objections[::-1] if not objection}
        # What to take out of the reply, and what to show for it. A host may also repeat what it was sent before.
        self.replacements = {
            found: put for secret in secrets for found, put in spellings(secret.value, secret.placeholder).items()
        }
        headers = [(name, self._filled(value)) for name, value in request.headers.raw_items()]
        self.has_value = headers != request.headers.raw_items()
        if b"host" not in dict(request.headers):  # HTTP/1.0 needs none, but the request goes on as HTTP/1.1.
            headers.append((b"Host", str(dialled).encode()))
        target = request.target
        for secret in self._granted.values():
            if secret.in_path:
                target = target.replace(secret.placeholder.encode(), secret.value.encode(), 1)
        self.has_value |= target != request.target
        self.request = h11.Request(method=request.method, target=target, headers=_readable_reply(headers))

        left = b"\n".join([target, *(_decoded(value) for _, value in headers)])
        for secret, objection in objections:
            if secret.placeholder.encode() in left:
                withheld(secret, objection or "only headers get its value, and the address has it")

    def _objection(self, secret: Secret) -> str | None:
        request, headers = self._given, dict(self._given.headers)
        if not self._is_dialled(headers.get(b"host", b""), secret) or any(name in headers for name in _OTHER_PLACE):
            return "the request's headers name another host or path than the one that was dialled"
        overrides = [value.decode("latin-1") for name, value in request.headers if name in _OTHER_METHOD]
        return secret.audience.objection(request.method.decode(), request.target.decode(), overrides)

    def _is_dialled(self, header: bytes, secret: Secret) -> bool:
        try:
            named = parse_site(header.decode("ascii"))
        except ValueError:
            return False
        host, port = self._dialled.host, self._dialled.port
        is_named = any(site.host == named.host and site.covers(host, port) for site in secret.audience.sites)
        return is_named and (named.port == port or (named.port is None and port in (80, 443)))

    def _filled(self, header: bytes) -> bytes:
        plain = filled = _decoded(header)
        for placeholder, secret in self._granted.items():
            filled = filled.replace(placeholder.encode(), secret.value.encode())
        if filled == plain:
            return header
        if plain == header or not (basic := _BASIC.fullmatch(header)):
            return filled
        sent, given = b64encode(filled).decode(), basic[2].decode()
        self.replacements |= escapes(sent.rstrip("="), given.rstrip("=")) | escapes(sent, given)
        return basic[1] + sent.encode()


def _decoded(header: bytes) -> bytes:
    """The name and password of a Basic header. Any other as it is."""
    if basic := _BASIC.fullmatch(header):
        with suppress(ValueError):
            return b64decode(basic[2])
    return header


def _readable_reply(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Asks for no reply in which a value could not be found, and leaves the request only one way to be framed."""
    given = {name.lower(): value.lower() for name, value in headers}
    dropped = {b"accept-encoding", b"te", b"sec-websocket-extensions", b"available-dictionary"}
    if given.get(b"upgrade") != b"websocket":
        dropped |= {b"upgrade", b"http2-settings"}
    if b"transfer-encoding" in given:
        dropped.add(b"content-length")
    takes_gzip = b"gzip" in given.get(b"accept-encoding", b"") and b"range" not in given
    kept = [(name, value) for name, value in headers if name.lower() not in dropped]
    return [*kept, (b"Accept-Encoding", b"gzip" if takes_gzip else b"identity")]
