"""Asking the kernel about the TCP sockets of the calling thread's network namespace (see sock_diag(7)).

/proc says the same, but takes milliseconds. It serves where the kernel lacks the module.
"""

import errno
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from moh.worker.broker.network import addresses
from moh.worker.broker.network.addresses import LISTEN, SocketAddress
from moh.worker.broker.syscall import failure

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLMSG_DONE = 4, 20, 3
_NLM_F_REQUEST, _NLM_F_DUMP = 1, 0x300
_LOOPBACK_INDEX, _ANY = 1, 0xFFFFFFFF
_REQUEST = struct.Struct("=IHH8x BB2xI 36sIII")  # nlmsghdr, then inet_diag_req_v2.
_HEADER = struct.Struct("=IH10xi")  # A message's length and kind; and its error, if it is a last one.
_REPLY = struct.Struct("=16x B3x2s2s16s20xQ 12xII")  # Family, both ports, local address, cookie, user and inode.


class TcpSocket(Struct, frozen=True):
    local: SocketAddress
    remote_port: int
    cookie: int
    uid: int
    inode: int


def with_ends(local: SocketAddress, remote: SocketAddress) -> TcpSocket | None:
    ends = struct.pack("!HH16s16s", local.port, remote.port, local.packed, remote.packed)
    with suppress(OSError):
        found = next(_ask(_NLM_F_REQUEST, local.family, _ANY, ends))
        if found.remote_port == remote.port:  # It falls back on a listener.
            return found
    return None


def listeners(to: SocketAddress) -> tuple[int, ...]:
    """The inodes of all the sockets that a connection to this local address could reach, were any to close."""
    try:
        rows = [
            (each.local, each.inode)
            for family in (socket.AF_INET, socket.AF_INET6)
            for each in _ask(_NLM_F_REQUEST | _NLM_F_DUMP, family, 1 << LISTEN, to.port.to_bytes(2))
        ]
    except OSError:
        rows = [(row.local, row.inode) for row in addresses.tcp_sockets(f":{to.port:04X} ", only_listening=True)]
    reachable = [SocketAddress(packed, to.port) for packed in (to.packed, bytes(len(to.packed)), bytes(16))]
    return tuple(inode for local, inode in rows if local in reachable)


def _ask(flags: int, family: int, states: int, ends: bytes) -> Iterator[TcpSocket]:
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, flags
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as diag:
        diag.send(_REQUEST.pack(*header, family, socket.IPPROTO_TCP, states, ends, _LOOPBACK_INDEX, _ANY, _ANY))
        messages = b""
        while True:
            length, kind, error = _HEADER.unpack_from(messages := messages or diag.recv(1 << 16))
            if kind == _NLMSG_DONE and not error:
                return
            if kind != _SOCK_DIAG_BY_FAMILY:
                raise failure(errno.EOPNOTSUPP)
            its_family, port, remote_port, packed, *rest = _REPLY.unpack_from(messages)
            local = addresses.unmapped(packed[:4] if its_family == socket.AF_INET else packed, int.from_bytes(port))
            yield TcpSocket(local, int.from_bytes(remote_port), *rest)
            messages = messages[length:]
