"""Socket addresses as the kernel spells them, and who listens on the host's."""

import errno
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from moh.worker.warden.calls import failure

_MAPPED = bytes(10) + b"\xff\xff"
_LISTEN = "0A"


class Endpoint(Struct, frozen=True):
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


def endpoint(address: str, port: int) -> Endpoint:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return _destination(socket.inet_pton(family, address.partition("%")[0]), port)


def _destination(packed: bytes, port: int) -> Endpoint:
    packed = packed.removeprefix(_MAPPED)
    if not any(packed):  # The kernel takes the unspecified address for localhost.
        packed = b"\x7f\0\0\1" if len(packed) == 4 else bytes(15) + b"\1"
    return Endpoint(packed, port)


def family_of(raw: bytes) -> int:
    return int.from_bytes(raw[:2], sys.byteorder)


def parse(raw: bytes) -> Endpoint:
    start, end = (4, 8) if family_of(raw) == socket.AF_INET else (8, 24)
    if len(raw) < max(end, 16):
        raise failure(errno.EINVAL)
    return _destination(raw[start:end], int.from_bytes(raw[2:4]))


class Row(Struct, frozen=True):
    packed: bytes
    state: str
    uid: int
    inode: int


def tcp_sockets(port: int, *, only_listening: bool) -> Iterator[Row]:
    """The TCP sockets on a local port, in the calling thread's network namespace (see proc_net(5))."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/thread-self/net/{table}") as rows:
            for _, local, _, state, _, _, _, uid, _, inode, *_ in map(str.split, list(rows)[1:]):
                words, _, number = local.partition(":")
                if int(number, 16) == port and (state == _LISTEN or not only_listening):
                    parts = (int(words[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(words), 8))
                    yield Row(b"".join(parts).removeprefix(_MAPPED), state, int(uid), int(inode))


def listeners(to: Endpoint) -> tuple[int, ...]:
    """The inodes of the sockets that a connection to this local address could reach."""
    rows = list(tcp_sockets(to.port, only_listening=True))
    exact = tuple(row.inode for row in rows if row.packed == to.packed)
    return exact or tuple(row.inode for row in rows if not any(row.packed) and len(row.packed) >= len(to.packed))


def is_taken(at: Endpoint) -> bool:
    """Whether something listens there, in the calling thread's network namespace. Far quicker than `listeners`."""
    try:
        with socket.socket(at.family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((at.address, at.port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False
