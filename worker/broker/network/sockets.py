"""Sockets, and the interface to the network that they are in: the jail's own (`private`), or the host's (`host`).

A datagram names its own destination, where no filter sees it. So no socket that the broker makes can send one.
"""

import errno
import os
import select
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from moh.worker.broker.network.addresses import SocketAddress
from moh.worker.broker.network.descriptors import CallerDescriptor
from moh.worker.broker.syscall import Handler, Result, Syscall, failure, signed

INET = (socket.AF_INET, socket.AF_INET6)
_LAST_TYPE = 10  # SOCK_PACKET
_OPTIONS = (
    *((socket.SOL_SOCKET, name) for name in (socket.SO_KEEPALIVE, socket.SO_LINGER, socket.SO_OOBINLINE)),
    *((socket.SOL_SOCKET, name) for name in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO, socket.SO_RCVLOWAT)),
    *((socket.IPPROTO_TCP, name) for name in (socket.TCP_NODELAY, socket.TCP_USER_TIMEOUT)),
    *((socket.IPPROTO_TCP, name) for name in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)),
)
FLAGS = socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK


def only_loopback(sock: socket.socket) -> None:
    """Only a privileged process can undo this."""
    if sock.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) != b"lo\0":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")


def copy_options(source: socket.socket, target: socket.socket) -> None:
    for level, name in _OPTIONS:
        with suppress(OSError):
            target.setsockopt(level, name, source.getsockopt(level, name, 16))


class WeakSocketSet:
    """A set of sockets that does not keep them open: epoll forgets a file when it closes."""

    def __init__(self) -> None:
        self._epoll = select.epoll()

    def add(self, sock: socket.socket) -> int:
        with suppress(FileExistsError):
            self._epoll.register(sock, 0)
        return os.fstat(sock.fileno()).st_ino

    def __contains__(self, inode: int) -> bool:
        with open(f"/proc/thread-self/fdinfo/{self._epoll.fileno()}") as info:
            return f" ino:{inode:x} " in info.read()


class Network(ABC):
    resolv_conf: str
    name_server: socket.socket | None = None  # Where programs send their look-ups as datagrams, if they can.

    def handlers(self) -> dict[str, Handler]:
        return {"socket": self.create, "socketpair": _create_pair}

    def create(self, call: Syscall, family: int, kind: int, protocol: int, *_: int) -> Result:
        with new_socket(family, kind, protocol) as sock:
            return call.add(sock.fileno(), signed(kind))

    def resolver_files(self, listed: Mapping[str, bytes]) -> dict[str, bytes]:
        """What makes programs ask the jail's resolver, for the names in the host's /etc/hosts too.

        The `listed` names need no look-up.
        """
        lines = "".join(f"{socket.inet_ntoa(address)} {name}\n" for name, address in listed.items())
        files = {
            "/etc/resolv.conf": self.resolv_conf,
            "/etc/hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost ip6-localhost\n{lines}",
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        }
        return {os.path.realpath(path): text.encode() for path, text in files.items() if os.path.exists(path)}

    @abstractmethod
    def take(self, call: Syscall, fd: int) -> socket.socket:
        """A copy of the caller's socket, so that the broker acts on that very socket. Close it after use."""

    def take_to_connect(self, call: Syscall, fd: int, family: int) -> socket.socket:
        return self.take(call, fd)

    @abstractmethod
    def is_private(self, sock: socket.socket) -> bool:
        """Whether the socket can reach nothing but the jail's own loopback."""

    @abstractmethod
    def before_dialling(self, descriptor: CallerDescriptor, sock: socket.socket, to: SocketAddress) -> None: ...

    @abstractmethod
    def set_peer(self, sock: socket.socket, raw: bytes) -> None:
        """A connect(2) that opens no connection: a disconnection, or that of a datagram or netlink socket."""

    @abstractmethod
    def require_may_serve(self, sock: socket.socket) -> None: ...

    def listen(self, call: Syscall, fd: int, sock: socket.socket, backlog: int) -> None:
        sock.listen(backlog)

    # These are for a network that keeps copies of the jail's sockets, since a copy holds its port.

    def release(self, sock: socket.socket) -> None:  # noqa: B027
        """The socket is connected. Any thread may call this."""

    def before_binding(self, sock: socket.socket) -> None:  # noqa: B027
        """The socket is about to take a port or a name, perhaps that of one which the jail has closed."""

    def free_ports(self) -> None:  # noqa: B027
        """Lets go of the bound sockets that the jail has closed. Any thread may call this."""


def adopt(fd: int) -> socket.socket:
    try:
        return socket.socket(fileno=fd)
    except OSError:
        os.close(fd)
        raise


def is_datagram(sock: socket.socket) -> bool:
    return sock.family != socket.AF_NETLINK and sock.type not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)


def new_socket(family: int, kind: int, protocol: int) -> socket.socket:
    """For a caller's socket(2). Only Unix, TCP, UDP and routing sockets are made."""
    family, kind, protocol = signed(family), signed(kind), signed(protocol)
    internet = (_plain(kind), protocol) in (
        *((socket.SOCK_STREAM, number) for number in (0, socket.IPPROTO_TCP)),
        *((socket.SOCK_DGRAM, number) for number in (0, socket.IPPROTO_UDP)),
    )
    routes = (family, protocol) == (socket.AF_NETLINK, socket.NETLINK_ROUTE)
    if not (family == socket.AF_UNIX or routes or (family in INET and internet)):
        raise failure(errno.EPROTONOSUPPORT if family in INET else errno.EAFNOSUPPORT)
    if is_datagram(sock := socket.socket(family, kind, protocol)):
        with suppress(OSError):  # ENOTCONN, though it takes effect.
            sock.shutdown(socket.SHUT_WR)
        if family in INET:
            only_loopback(sock)
    return sock


def _create_pair(call: Syscall, family: int, kind: int, protocol: int, address: int, *_: int) -> Result:
    """In place of a datagram pair: one that keeps the bounds of messages too, but can send nowhere else."""
    _plain(signed(kind))
    call.require_room(2)
    call.write((address, call.read(address, 8)))  # A bad address must fail before the caller has either socket.
    one, other = socket.socketpair(signed(family), socket.SOCK_SEQPACKET | kind & FLAGS, signed(protocol))
    with one, other:
        call.write((address, struct.pack("2i", call.add(one.fileno(), kind), call.add(other.fileno(), kind))))
    return 0


def _plain(kind: int) -> int:
    """A socket's type without its flags."""
    if not 0 <= (plain := kind & ~FLAGS) <= _LAST_TYPE:
        raise failure(errno.EINVAL)
    return plain
