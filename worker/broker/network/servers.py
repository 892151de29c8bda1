"""accept(2) without namespaces, where a server listens on the host: only this user's connections reach it.

The broker accepts on its own copy of the listener, and hands over what passes. The kernel has shaken hands with
a stranger by then, who is reset with nothing read or sent. A copy holds the port, so it is closed as soon as
no process of the jail is seen to have the socket.
"""

import errno
import os
import select
import socket
import struct
import threading
import time
from collections import deque
from functools import partial

from moh.worker.broker.network import peers
from moh.worker.broker.network.descriptors import inode_of
from moh.worker.broker.network.holders import Copy, Holders
from moh.worker.broker.network.sockets import FLAGS
from moh.worker.broker.syscall import Disposition, Result, Syscall, failure, signed
from moh.worker.broker.threads import background
from moh.worker.confine import kernel

LOOK_SECONDS = 0.02  # For a signal to a caller that waits, and for a socket that was closed.
_MAX_CLIENTS = 1 << 14
_ERESTARTSYS = 512  # The kernel makes this EINTR or a new try, as the signal's handler asked.
_RESET_ON_CLOSE = struct.pack("2i", 1, 0)


class _Server(Copy):
    def __init__(self, sock: socket.socket, call: Syscall, fd: int) -> None:
        super().__init__(sock, call, fd)
        self.arrivals = select.epoll()  # Unlike poll, waiting on it does not keep the socket open.
        self.arrivals.register(sock, select.EPOLLIN)
        self.waiting: set[Syscall] = set()


class Servers:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._by_inode: dict[int, _Server] = {}
        self._clients: deque[int] = deque(maxlen=_MAX_CLIENTS)  # Cookies of the jail's latest connections.
        self._lock = threading.Lock()  # With one accept at a time, none blocks on a listener that was seen ready.
        self._holders = Holders()

    def keep(self, call: Syscall, fd: int, sock: socket.socket) -> None:
        with self._lock:
            if (inode := os.fstat(sock.fileno()).st_ino) not in self._by_inode:
                self._by_inode[inode] = _Server(socket.socket(fileno=os.dup(sock.fileno())), call, fd)

    def copy(self, call: Syscall, fd: int) -> socket.socket | None:
        with self._lock:
            server = self._by_inode.get(inode_of(call, fd))
            return socket.socket(fileno=os.dup(server.sock.fileno())) if server else None

    def expect(self, client: socket.socket) -> None:
        """A command may send and close before it is accepted, and the kernel then forgets whose socket it was."""
        self._clients.append(peers.cookie_of(client))

    def accept(self, call: Syscall, fd: int, address: int, size_at: int, flags: int) -> Result:
        if signed(flags) & ~FLAGS:
            raise failure(errno.EINVAL)
        inode = inode_of(call, fd)
        size = struct.unpack("i", call.read(size_at, 4))[0] if address else 0
        call.require_room(1)
        with self._lock:
            if size < 0 or not (server := self._by_inode.get(inode)):
                raise failure(errno.EINVAL)
            request = _Accept(call, server.sock, address, size_at, size, signed(flags))
            if server.arrivals.poll(0):
                if request.take_next(self._clients):
                    return Disposition.ANSWERED
            elif not request.blocking:
                raise failure(errno.EAGAIN)
            server.waiting.add(call)
        background(partial(call.answer_with, partial(self._wait, server, request)))
        return Disposition.ANSWERED

    def _wait(self, server: _Server, request: "_Accept") -> Result:
        call, started = request.call, time.monotonic()
        try:
            while True:
                with self._lock:
                    if not call.is_waiting():
                        return Disposition.ANSWERED
                    if server.arrivals.poll(0):
                        if request.take_next(self._clients):
                            return Disposition.ANSWERED
                    elif not request.blocking:
                        raise failure(errno.EAGAIN)
                if request.timeout and time.monotonic() > started + request.timeout:
                    raise failure(errno.EAGAIN)
                if call.is_signalled():
                    raise failure(errno.EINTR if request.timeout else _ERESTARTSYS)
                if request.blocking:  # A large pool of idle workers must not keep the broker busy.
                    server.arrivals.poll(LOOK_SECONDS * max(1, len(server.waiting) / 8))
        finally:
            with self._lock:
                server.waiting.discard(call)

    def sweep(self) -> bool:
        """Gives back the ports and names of the listeners that the jail has closed. Returns whether any is left."""
        with self._lock:
            idle = {
                inode: each for inode, each in self._by_inode.items() if not any(map(Syscall.is_waiting, each.waiting))
            }
            for inode in self._holders.closed(idle):
                self._by_inode.pop(inode).sock.close()
            return bool(self._by_inode)


class _Accept:
    """One call, with its arguments copied."""

    def __init__(
        self, call: Syscall, listener: socket.socket, address: int, size_at: int, size: int, flags: int
    ) -> None:
        self.call, self._listener, self._flags = call, listener, flags
        self._address, self._size_at, self._size = address, size_at, size
        self.blocking = os.get_blocking(listener.fileno())
        seconds, microseconds = struct.unpack("2l", listener.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16))
        self.timeout: float = seconds + microseconds / 1e6

    def take_next(self, own_cookies: deque[int]) -> bool:
        """Answers the call with the first connection in the queue, unless that is a stranger's."""
        fd, peer = kernel.accept(self._listener.fileno(), self._flags)
        with socket.socket(fileno=fd) as connection:
            if not peers.is_this_user(connection, own_cookies):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                return False
            if self._address:
                self.call.write((self._address, peer[: self._size]), (self._size_at, struct.pack("i", len(peer))))
            self.call.answer(self.call.give(connection.detach(), self._flags))
        return True
