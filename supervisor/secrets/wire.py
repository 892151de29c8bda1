"""One side of a connection through the edge, with TLS or without.

trio's own TLS stream yields at every record of 16 KB. This takes all that has arrived, which is several times faster.
"""

import os
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import trio

T = TypeVar("T")

_MOST_AT_ONCE = 1 << 18
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Wire:
    """One task may send while another receives. Its methods raise OSError."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a body would wait 40 ms behind its head.
        self.sock = sock
        self._peeked = b""
        self._failure: OSError | None = None

    @property
    def has_tls(self) -> bool:
        return isinstance(self.sock, ssl.SSLSocket)

    async def _when_ready(self, operation: Callable[[], T], *, sends: bool = False) -> T:
        while True:
            try:
                return operation()
            except BlockingIOError:
                must_send = sends
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                must_send = isinstance(wanted, ssl.SSLWantWriteError)
            try:
                await (trio.lowlevel.wait_writable if must_send else trio.lowlevel.wait_readable)(self.sock)
            except trio.BusyResourceError:  # TLS made both tasks wait for the same thing, which is rare.
                await trio.sleep(0.001)

    async def peek(self) -> bytes:
        if self.has_tls:
            self._peeked = await self.receive()
            return self._peeked
        return await self._when_ready(lambda: self.sock.recv(1 << 16, socket.MSG_PEEK))

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """With a name, as the client, which verifies it."""
        self.sock = secured = context.wrap_socket(
            self.sock, server_side=server_name is None, server_hostname=server_name, do_handshake_on_connect=False
        )
        await self._when_ready(secured.do_handshake)

    async def receive(self) -> bytes:
        """Empty at the end."""
        await trio.lowlevel.checkpoint()
        if peeked := self._peeked:
            self._peeked = b""
            return peeked
        if self._failure:
            raise self._failure
        parts = [await self._when_ready(lambda: self.sock.recv(_MOST_AT_ONCE))]
        size = len(parts[0])
        try:
            while parts[-1] and size < _MOST_AT_ONCE:
                parts.append(self.sock.recv(1 << 14))
                size += len(parts[-1])
        except _NOT_YET:
            pass
        except OSError as error:  # The kernel reports a reset only once. After that it looks like a proper end.
            self._failure = error
        return b"".join(parts)

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)

        def send_some() -> int:
            return self.sock.send(rest)

        while rest:
            rest = rest[await self._when_ready(send_some, sends=True) :]

    def finish(self) -> None:
        """Says that no more is coming. Over TLS, nothing more can be received either."""
        with suppress(OSError):  # TLS has then sent its farewell, and would wait for the peer's.
            if isinstance(self.sock, ssl.SSLSocket):
                self.sock.unwrap()
            else:
                self.sock.shutdown(socket.SHUT_WR)

    async def drain(self) -> None:
        """Drops all that still arrives. A close before that would reset the connection under the peer's upload."""
        while await self._when_ready(lambda: os.read(self.sock.fileno(), _MOST_AT_ONCE)):
            await trio.lowlevel.checkpoint()

    def reset_on_close(self) -> None:
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def close(self) -> None:
        self.sock.close()


async def relay(source: Wire, sink: Wire, first: bytes = b"", check: Callable[[bytes], None] | None = None) -> None:
    """Passes bytes on as they are. `check` sees them first, and may raise."""
    data = first or await source.receive()
    while data:
        if check:
            check(data)
        await sink.send(data)
        data = await source.receive()
    sink.finish()
