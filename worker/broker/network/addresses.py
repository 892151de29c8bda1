"""Socket addresses as the kernel spells them, and its tables of sockets in /proc."""

import errno
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from moh.worker.broker.syscall import failure

_MAPPED = bytes(10) + b"\xff\xff"
SYN_SENT, CLOSED, LISTEN = 2, 7, 10  # States of a TCP socket.


class SocketAddress(Struct, frozen=True):
    packed: bytes  # Four bytes for IPv4, also where IPv6 had it mapped.
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET if len(self.packed) == 4 else socket.AF_INET6

    @property
    def address(self) -> str:
        return socket.inet_ntop(self.family, self.packed)

    @property
    def is_local(self) -> bool:
        return self.packed[0] == 127 if len(self.packed) == 4 else self.packed == bytes(15) + b"\1"

    def raw(self, family: int) -> bytes:
        """As a sockaddr for a socket of this family."""
        head = struct.pack("H", family) + self.port.to_bytes(2)
        if family == socket.AF_INET:
            return head + self.packed + bytes(8)
        return head + bytes(4) + (_MAPPED + self.packed)[-16:] + bytes(4)


def endpoint(address: str, port: int) -> SocketAddress:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return _destination(socket.inet_pton(family, address.partition("%")[0]), port)


def unmapped(packed: bytes, port: int) -> SocketAddress:
    return SocketAddress(packed.removeprefix(_MAPPED), port)


def _destination(packed: bytes, port: int) -> SocketAddress:
    packed = packed.removeprefix(_MAPPED)
    if not any(packed):  # The kernel takes the unspecified address for localhost.
        packed = b"\x7f\0\0\1" if len(packed) == 4 else bytes(15) + b"\1"
    return SocketAddress(packed, port)


def family_of(raw: bytes) -> int:
    return int.from_bytes(raw[:2], sys.byteorder)


def parse(raw: bytes) -> SocketAddress:
    start, end = (4, 8) if family_of(raw) == socket.AF_INET else (8, 24)
    if len(raw) < max(end, 16):
        raise failure(errno.EINVAL)
    return _destination(raw[start:end], int.from_bytes(raw[2:4]))


class Row(Struct, frozen=True):
    local: SocketAddress
    remote: SocketAddress
    state: int
    uid: int
    inode: int


def _spelled(text: str) -> SocketAddress:
    words, _, port = text.partition(":")
    parts = (int(words[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(words), 8))
    return unmapped(b"".join(parts), int(port, 16))


def tcp_sockets(mentioning: str, *, only_listening: bool = False) -> Iterator[Row]:
    """Rows of the calling thread's network namespace that hold this text (see proc_net(5))."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/thread-self/net/{table}") as lines:
            for line in islice(lines, 1, None):
                if only_listening and f" {LISTEN:02X} " not in line:  # Those come first.
                    break
                if mentioning in line:
                    _, local, remote, state, _, _, _, uid, _, inode, *_ = line.split()
                    yield Row(_spelled(local), _spelled(remote), int(state, 16), int(uid), int(inode))


def owner(local: SocketAddress, remote: SocketAddress) -> int | None:
    """The user who holds this end of a connection, if anyone still does."""
    rows = tcp_sockets(f":{local.port:04X} ")
    return next((row.uid for row in rows if row.inode and (row.local, row.remote) == (local, remote)), None)


def state_of(sock: socket.socket) -> int:
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


def is_taken(at: SocketAddress) -> bool:
    """Whether something listens there, in the calling thread's network namespace."""
    try:
        with socket.socket(at.family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((at.address, at.port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False
