"""How messages travel: length-capped frames of JSON on Unix sockets."""

import socket
from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct, ValidationError, json

MAX_FRAME = 32 << 20
MAX_DESCRIPTORS = 4
_HEADER = 4

M = TypeVar("M")


class Message(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    pass


class BadFrame(Exception):
    pass


def frame(message: Message) -> bytes:
    body = json.encode(message)
    if len(body) > MAX_FRAME:
        raise BadFrame(f"a message of {len(body)} bytes is over the limit of {MAX_FRAME >> 20} MB")
    return len(body).to_bytes(_HEADER) + body


class Unframer(Generic[M]):
    """Turns a stream's bytes into messages. It does no I/O."""

    def __init__(self, decoder: json.Decoder[M]) -> None:
        self._decoder = decoder
        self._buffer = bytearray()

    def wanted(self) -> int:
        """Bytes to the end of the header or the frame. Reading no further keeps descriptors with their message."""
        if len(self._buffer) < _HEADER:
            return _HEADER - len(self._buffer)
        size = int.from_bytes(self._buffer[:_HEADER])
        if size > MAX_FRAME:
            raise BadFrame(f"a frame of {size} bytes is over the limit")
        return _HEADER + size - len(self._buffer)

    def feed(self, data: bytes) -> M | None:
        """Takes at most `wanted()` bytes."""
        self._buffer += data
        if self.wanted():
            return None
        body, self._buffer = self._buffer[_HEADER:], bytearray()
        try:
            return self._decoder.decode(body)
        except (ValueError, ValidationError, RecursionError) as error:
            raise BadFrame(f"a malformed frame: {error}") from None


def send(channel: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    data = frame(message)
    sent = socket.send_fds(channel, [data], descriptors) if descriptors else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def read_some(channel: socket.socket, unframer: Unframer[M], descriptors: list[int]) -> M | None:
    """One read. Descriptors that arrive are added to the list."""
    space = socket.CMSG_SPACE(4 * MAX_DESCRIPTORS)
    data, extras, _, _ = channel.recvmsg(min(unframer.wanted(), 1 << 18), space, socket.MSG_CMSG_CLOEXEC)
    for _, _, numbers in extras:
        descriptors += memoryview(numbers).cast("i")
    if not data:
        raise EOFError
    return unframer.feed(data)


def receive(channel: socket.socket, decoder: json.Decoder[M]) -> tuple[M, list[int]]:
    unframer = Unframer(decoder)
    descriptors: list[int] = []
    while (message := read_some(channel, unframer, descriptors)) is None:
        pass
    return message, descriptors
