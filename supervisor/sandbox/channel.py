"""The supervisor's end of a socket to a worker. What comes out of it is untrusted."""

import os
import socket
from collections.abc import Sequence
from typing import Generic, TypeVar

import trio
from msgspec import json

from moh.worker.protocol.frames import BadFrame, Message, Unframer, frame, read_some

M = TypeVar("M")


class WorkerLost(Exception):
    """The worker closed the socket, or sent what it should not."""


class ProtocolBroken(WorkerLost):
    pass


class Channel(Generic[M]):
    def __init__(self, sock: socket.socket, decoder: json.Decoder[M]) -> None:
        sock.setblocking(False)
        self._sock, self._unframer = sock, Unframer(decoder)
        self._sending = trio.Lock()
        self.descriptors: list[int] = []

    def send_now(self, data: bytes, descriptors: Sequence[int] = ()) -> bytes:
        """Returns what did not fit."""
        try:
            return data[socket.send_fds(self._sock, [data], descriptors) if descriptors else self._sock.send(data) :]
        except BlockingIOError:
            return data
        except OSError:
            raise WorkerLost("it ended") from None

    async def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        data = whole = frame(message)
        if not self._sending.locked() and not (data := self.send_now(data, descriptors)):
            return
        async with self._sending:
            while data := self.send_now(data, descriptors if data is whole else ()):
                await trio.lowlevel.wait_writable(self._sock)

    def poll(self) -> M | None:
        """A message, if all of one has arrived."""
        try:
            while (message := read_some(self._sock, self._unframer, self.descriptors)) is None:
                pass
        except BlockingIOError:
            return None
        except BadFrame as error:
            raise ProtocolBroken(f"it sent {error}") from None
        except (EOFError, OSError):
            raise WorkerLost("it ended") from None
        return message

    async def readable(self) -> None:
        try:
            await trio.lowlevel.wait_readable(self._sock)
        except (trio.ClosedResourceError, ValueError):
            raise WorkerLost("it was ended") from None

    async def receive(self) -> M:
        while True:
            await self.readable()
            if (message := self.poll()) is not None:
                return message

    def hang_up(self) -> None:
        """Asks the worker to end what this socket stands for. It closes its own end when it has."""
        if self._sock.fileno() >= 0:
            self._sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if self._sock.fileno() >= 0:
            trio.lowlevel.notify_closing(self._sock)
            self._sock.close()
        while self.descriptors:
            os.close(self.descriptors.pop())
