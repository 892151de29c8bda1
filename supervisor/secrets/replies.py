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

_MOST_AT_ONCE = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_TEXT = re.compile(rb"\A\Z|text/|json|xml|multipart/")


class UnreadableReply(Exception):
    """Its arguments are the cause and the remedy. They hold nothing of the reply."""


class Incoming:
    """A host's reply as the command is to get it."""

    def __init__(self, outgoing: Outgoing) -> None:
        self._outgoing = outgoing
        self.scrubber = Scrubber(outgoing.replacements)
        self._inflater: zlib._Decompress | None = None

    def passed_on(self, event: h11.Event) -> Iterator[h11.Event]:
        match event:
            case h11.InformationalResponse():
                yield h11.InformationalResponse(status_code=event.status_code, headers=self._clean(event.headers))
            case h11.Response():
                yield self._head(event)
            case h11.Data():
                yield from (h11.Data(self.scrubber.feed(part)) for part in self._inflated(event.data))
            case h11.EndOfMessage():
                yield h11.Data(self.scrubber.flush())
                yield h11.EndOfMessage()

    def _clean(self, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        return [(self.scrubber.clean(name), self.scrubber.clean(value)) for name, value in headers]

    def _head(self, response: h11.Response) -> h11.Response:
        headers, status = response.headers.raw_items(), response.status_code
        given = dict(response.headers)
        if status == 206 and self._outgoing.has_value and _TEXT.search(given.get(b"content-type", b"").lower()):
            raise UnreadableReply("a range of a text could hold a part of the value", "ask for the whole text")
        dropped = {b"alt-svc", b"trailer"}
        has_body = self._outgoing.request.method != b"HEAD" and status not in (204, 304)
        if has_body and given.get(b"content-length") != b"0":  # Its length may change, so h11 sends it in chunks.
            dropped |= {b"content-length", b"content-encoding"}
            match [value.lower() for name, value in response.headers if name == b"content-encoding"]:
                case [] | [b"identity" | b""]:
                    pass
                case [b"gzip" | b"x-gzip" | b"deflate"]:
                    self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                case _:
                    raise UnreadableReply("it is compressed in a way that was not asked for", "have the host use gzip")
        kept = self._clean((name, value) for name, value in headers if name.lower() not in dropped)
        return h11.Response(status_code=status, reason=self.scrubber.clean(response.reason), headers=kept)

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        """In parts of bounded size, whatever the ratio."""
        if self._inflater is None:
            yield data
            return
        part = b""
        while data or len(part) == _MOST_AT_ONCE:
            if self._inflater.eof:  # gzip may have several members.
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (part := self._inflater.decompress(data, _MOST_AT_ONCE))
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
