"""Getting hold of a caller's socket, so that the warden can connect or bind that very socket.

With namespaces it is copied out of the caller. Docker forbids that, so without them the warden
makes every socket, and keeps a copy until it has been connected or listens.
"""

import errno
import fcntl
import os
import select
import socket
import threading
from contextlib import suppress

from moh.worker import kernel
from moh.worker.warden.calls import Call, Result, failure, signed

INET = (socket.AF_INET, socket.AF_INET6)
_SWEEP_AT = 64
_OPTIONS = (
    *((socket.SOL_SOCKET, name) for name in (socket.SO_KEEPALIVE, socket.SO_LINGER, socket.SO_OOBINLINE)),
    *((socket.SOL_SOCKET, name) for name in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO, socket.SO_RCVLOWAT)),
    *((socket.IPPROTO_TCP, name) for name in (socket.TCP_NODELAY, socket.TCP_USER_TIMEOUT)),
    *((socket.IPPROTO_TCP, name) for name in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)),
)
_FIRST_DESCRIPTORS = 128  # Event loops make their epoll early.


def only_loopback(sock: socket.socket) -> None:
    """Only a privileged process can undo this."""
    if sock.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) != b"lo\0":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")


def copy_options(source: socket.socket, target: socket.socket) -> None:
    for level, name in _OPTIONS:
        with suppress(OSError):
            target.setsockopt(level, name, source.getsockopt(level, name, 16))


class Sockets:
    def __init__(self, namespaces: bool) -> None:
        self._namespaces = namespaces
        self._kept: dict[int, tuple[socket.socket, str]] = {}  # By inode, with where the caller has it.
        self._sweep_at = _SWEEP_AT

    def create(self, call: Call, family: int, kind: int, protocol: int, *_: int) -> Result:
        family, kind, protocol = signed(family), signed(kind), signed(protocol)
        plain = kind & ~(socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK)
        internet = (plain, protocol) in (
            *((socket.SOCK_STREAM, number) for number in (0, socket.IPPROTO_TCP)),
            *((socket.SOCK_DGRAM, number) for number in (0, socket.IPPROTO_UDP)),
        )
        routes = (family, protocol) == (socket.AF_NETLINK, socket.NETLINK_ROUTE)
        if not (family == socket.AF_UNIX or routes or (family in INET and internet)):
            raise failure(errno.EPROTONOSUPPORT if family in INET else errno.EAFNOSUPPORT)
        sock = socket.socket(family, kind, protocol)
        if not routes and plain not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            # A datagram names its own destination, unseen by any filter. Such sockets exist, but cannot send.
            with suppress(OSError):  # ENOTCONN, though it takes effect.
                sock.shutdown(socket.SHUT_WR)
            if family in INET:
                only_loopback(sock)
        if len(self._kept) >= self._sweep_at:
            self.sweep()
        number = call.add(sock.fileno(), kind)
        self._kept[os.fstat(sock.fileno()).st_ino] = sock, f"/proc/{call.process}/fd/{number}"
        return number

    def sweep(self) -> None:
        """Lets go of the sockets that their makers have closed, and so of their ports."""
        for inode, (sock, where) in list(self._kept.items()):
            with suppress(OSError):
                if os.stat(where).st_ino == inode:
                    continue
            del self._kept[inode]
            sock.close()
        self._sweep_at = _SWEEP_AT + 2 * len(self._kept)

    def take(self, call: Call, fd: int, *, for_good: bool) -> socket.socket | None:
        """A copy to close after use. None for a socket that is past needing the warden."""
        if self._namespaces:
            process = os.pidfd_open(call.process)
            try:
                copy = kernel.pidfd_getfd(process, signed(fd))
            finally:
                os.close(process)
            try:
                return socket.socket(fileno=copy)
            except OSError:
                os.close(copy)
                raise
        try:
            name = os.readlink(f"/proc/{call.pid}/fd/{signed(fd)}")
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        if not name.startswith("socket:["):
            raise failure(errno.ENOTSOCK)
        inode = int(name[len("socket:[") : -1])
        if inode not in self._kept:
            return None
        sock, _ = self._kept[inode]
        self._kept[inode] = sock, f"/proc/{call.process}/fd/{signed(fd)}"
        if for_good and sock.type != socket.SOCK_DGRAM:
            del self._kept[inode]
            return sock
        return socket.socket(fileno=os.dup(sock.fileno()))


class Slot:
    """One of a caller's descriptors, in which another socket can be put."""

    def __init__(self, call: Call, fd: int, *, watched: bool) -> None:
        self._call, self._fd = call, signed(fd)
        with open(f"/proc/{call.pid}/fdinfo/{self._fd}", "rb", buffering=0) as info:
            self._flags = int(info.read(256).split(b"flags:")[1].split()[0], 8)
        self._watches = self._find_watches() if watched else []

    @property
    def blocking(self) -> bool:
        return not self._flags & os.O_NONBLOCK

    def _find_watches(self) -> list[tuple[select.epoll, int, int]]:
        """nginx, Asio and Netty add a socket to epoll before they connect it, and epoll would forget the old one."""
        watches, base = [], f"/proc/{self._call.pid}"
        for name in os.listdir(f"{base}/fd")[:_FIRST_DESCRIPTORS]:
            with suppress(OSError):
                if os.readlink(f"{base}/fd/{name}") != "anon_inode:[eventpoll]":
                    continue
                with open(f"{base}/fdinfo/{name}") as info:
                    fields = info.read().partition(f"tfd: {self._fd:8} ")[2].split(maxsplit=4)
                if fields:
                    process = os.pidfd_open(self._call.process)
                    epoll = select.epoll.fromfd(kernel.pidfd_getfd(process, int(name)))
                    os.close(process)
                    watches.append((epoll, int(fields[1], 16), int(fields[3], 16)))
        return watches

    def fill(self, sock: socket.socket) -> None:
        os.set_blocking(sock.fileno(), self.blocking)
        self._call.replace(self._fd, sock.fileno(), self._flags)
        if self._watches:
            helper = threading.Thread(target=self._watch_again, args=(sock.fileno(),))
            helper.start()
            helper.join()

    def _watch_again(self, fd: int) -> None:
        """epoll knows a file by its descriptor's number too, so this thread takes a table of its own to use that."""
        kernel.unshare(kernel.CLONE_FILES)
        epolls = [fcntl.fcntl(epoll, fcntl.F_DUPFD, self._fd + 1) for epoll, _, _ in self._watches]
        os.dup2(fd, self._fd)
        for epoll, (_, events, data) in zip(epolls, self._watches, strict=True):
            kernel.epoll_add(epoll, self._fd, events, data)
