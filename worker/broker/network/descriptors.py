"""A caller's descriptors: copying one out, and putting another socket in its place."""

import errno
import fcntl
import os
import select
import socket
import threading
from contextlib import suppress
from itertools import islice

from moh.worker.broker.syscall import Syscall, failure, signed
from moh.worker.confine import kernel

_FIRST_DESCRIPTORS = 64  # Event loops make their epoll early.
_PIDFD_THREAD = os.O_EXCL


def inode_of(call: Syscall, fd: int) -> int:
    try:
        name = os.readlink(f"/proc/{call.pid}/fd/{signed(fd)}")
    except FileNotFoundError:
        raise failure(errno.EBADF) from None
    if not name.startswith("socket:["):
        raise failure(errno.ENOTSOCK)
    return int(name[len("socket:[") : -1])


def copy_out(call: Syscall, fd: int) -> int:
    try:  # A process's first thread may have ended, and then has no descriptors.
        caller = os.pidfd_open(call.pid, _PIDFD_THREAD)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Before Linux 6.9.
            raise
        caller = os.pidfd_open(call.process)
    try:
        return kernel.pidfd_getfd(caller, signed(fd))
    finally:
        os.close(caller)


class CallerDescriptor:
    def __init__(self, call: Syscall, fd: int) -> None:
        self._call, self._fd = call, signed(fd)
        self._flags = int(self._info(self._fd).split(b"flags:")[1].split()[0], 8)
        self.blocking = not self._flags & os.O_NONBLOCK
        self._watches: list[tuple[select.epoll, int, int]] = []

    def _info(self, fd: int) -> bytes:
        with open(f"/proc/{self._call.pid}/fdinfo/{fd}", "rb", buffering=0) as info:
            return info.readall()

    def find_watches(self) -> None:
        """nginx, Asio and Netty add a socket to epoll before they connect it, and epoll would forget the old one."""
        with os.scandir(f"/proc/{self._call.pid}/fd") as entries:
            for entry in islice(entries, _FIRST_DESCRIPTORS):
                with suppress(OSError):
                    if os.readlink(entry) != "anon_inode:[eventpoll]":
                        continue
                    if fields := self._info(int(entry.name)).partition(b"tfd: %8d " % self._fd)[2].split(maxsplit=4):
                        epoll = select.epoll.fromfd(copy_out(self._call, int(entry.name)))
                        self._watches.append((epoll, int(fields[1], 16), int(fields[3], 16)))

    def replace_with(self, sock: socket.socket, old: socket.socket | None = None) -> None:
        os.set_blocking(sock.fileno(), self.blocking)
        self._call.replace(self._fd, sock.fileno(), self._flags)
        if old and self._watches:
            helper = threading.Thread(target=self._move_watches, args=(old, sock))
            helper.start()
            helper.join()

    def _move_watches(self, *sockets: socket.socket) -> None:
        """epoll knows a file by its descriptor's number too, so this thread takes a table of its own to use that."""
        kernel.unshare(kernel.CLONE_FILES)
        files = [sock.fileno() for sock in sockets] + [epoll.fileno() for epoll, _, _ in self._watches]
        old, new, *epolls = (fcntl.fcntl(file, fcntl.F_DUPFD, self._fd + 1) for file in files)
        for epoll, (_, events, data) in zip(map(select.epoll.fromfd, epolls), self._watches, strict=True):
            with suppress(FileNotFoundError):  # It watches an earlier file of that number.
                epoll.unregister(os.dup2(old, self._fd))
                kernel.epoll_add(epoll.fileno(), os.dup2(new, self._fd), events, data)
