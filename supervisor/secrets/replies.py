"""Taking values out of one reply. Nothing here does I/O.

Guarantees: each byte that the command gets has passed the scrubber, after any compression was undone. A reply in
which a value could not be found is refused.
"""

import re
import zlib
from collections.abc import Iterable, Iterator

import h11

from moh.supervisor.secrets.requests import Outgoing
from moh.supervisor.secrets.scrubber import Scrubber

_MOST_AT_ONCE, _MOST_HELD = 1 << 18, 1 << 24
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_TEXT = re.compile(rb"\A\Z|text/|json|xml|multipart/")


class UnreadableReply(Exception):
    """Its arguments are the cause and the remedy. They hold nothing of the reply."""


class _Unpacked:
    """A compressed body, passed on plain. Its methods raise zlib.error."""

    def __init__(self) -> None:
        self._inflater: zlib._Decompress | None = None

    def parts(self, data: bytes) -> Iterator[bytes]:
        """Of bounded size, whatever the ratio."""
        has_more = False
        while data or has_more:
            if self._inflater is None or self._inflater.eof:  # gzip may have several members.
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (part := self._inflater.decompress(data, _MOST_AT_ONCE))
            has_more = len(part) == _MOST_AT_ONCE and not self._inflater.eof
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail

    def rest(self) -> bytes:
        if self._inflater and not self._inflater.eof:
            raise zlib.error("the body breaks off")
        return b""


class _StillPacked:
    """A body that is compressed unasked is a stored file, such as a .tar.gz, and its hash must stay the same."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._plain, self._scrubber, self._held = _Unpacked(), scrubber, b""

    def parts(self, data: bytes) -> Iterator[bytes]:
        self._held += data
        try:
            for part in self._plain.parts(data):
                self._scrubber.require_clean(part)
        except ValueError:
            raise UnreadableReply(
                "it repeats the value, compressed", "accept gzip, as curl --compressed does"
            ) from None
        if not self._scrubber.may_be_within_a_value:
            yield self._held
            self._held = b""
        elif len(self._held) > _MOST_HELD:
            raise ValueError("the reply repeats a value without end")

    def rest(self) -> bytes:
        return self._plain.rest() + self._held


class Incoming:
    """A host's reply as the command is to get it."""

    def __init__(self, outgoing: Outgoing) -> None:
        self._outgoing = outgoing
        self.scrubber = Scrubber(outgoing.replacements)
        self._compressed: _Unpacked | _StillPacked | None = None

    def passed_on(self, event: h11.Event) -> Iterator[h11.Event]:
        match event:
            case h11.InformationalResponse():
                yield h11.InformationalResponse(status_code=event.status_code, headers=self._clean(event.headers))
            case h11.Response():
                yield self._head(event)
            case h11.Data():
                parts = self._compressed.parts(event.data) if self._compressed else [event.data]
                yield from (h11.Data(self.scrubber.feed(part)) for part in parts)
            case h11.EndOfMessage():
                rest = self._compressed.rest() if self._compressed else b""
                yield h11.Data(self.scrubber.feed(rest) + self.scrubber.flush())
                yield h11.EndOfMessage()

    def _clean(self, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        return [(self.scrubber.clean(name), self.scrubber.clean(value)) for name, value in headers]

    def _head(self, response: h11.Response) -> h11.Response:
        headers, status = response.headers.raw_items(), response.status_code
        given, asked = dict(response.headers), self._outgoing.request.headers
        if status == 206 and self._outgoing.has_value and _TEXT.search(given.get(b"content-type", b"").lower()):
            raise UnreadableReply("a range of a text could hold a part of the value", "ask for the whole text")
        dropped, added = {b"alt-svc", b"trailer"}, []
        if response.http_version < b"1.1":  # It is passed on as 1.1, whose connections stay open unless they say.
            dropped.add(b"connection")
            added.append((b"Connection", b"close"))
        has_body = self._outgoing.request.method != b"HEAD" and status not in (204, 304)
        if has_body and given.get(b"content-length") != b"0":  # Its length may change, so h11 sends it in chunks.
            dropped.add(b"content-length")
            match [value.lower() for name, value in response.headers if name == b"content-encoding"]:
                case [] | [b"identity" | b"" | b"none" | b"utf-8"]:  # Servers say the last two by mistake.
                    pass
                case [b"gzip" | b"x-gzip" | b"deflate"] if (b"accept-encoding", b"gzip") in asked:
                    self._compressed = _Unpacked()
                    dropped.add(b"content-encoding")
                case [b"gzip" | b"x-gzip" | b"deflate"]:
                    self._compressed = _StillPacked(Scrubber(self._outgoing.replacements))
                case _:
                    raise UnreadableReply("it is compressed in a way that was not asked for", "have the host use gzip")
        kept = self._clean((name, value) for name, value in headers if name.lower() not in dropped)
        return h11.Response(status_code=status, reason=self.scrubber.clean(response.reason), headers=kept + added)
