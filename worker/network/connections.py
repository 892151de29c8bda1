"""connect(2), bind(2) and listen(2): none is ever continued. The warden dials the very address that was judged.

With namespaces the jail's own sockets reach only its loopback, and a permitted connection is a socket
from outside, put in the caller's place. Without them, all sockets are the host's, and a server listens
on the host's loopback alone.
"""

import errno
import os
import socket
from collections.abc import Callable
from functools import partial

from moh.worker import kernel
from moh.worker.jail.namespaces import network_of
from moh.worker.network import addresses, proxy
from moh.worker.network.addresses import Endpoint
from moh.worker.network.resolver import PORT as DNS_PORT
from moh.worker.network.resolver import Resolver, look_up
from moh.worker.network.sockets import INET, Slot, Sockets, copy_options, only_loopback
from moh.worker.network.unix import UnixSockets
from moh.worker.protocol import Listening
from moh.worker.warden.calls import Bar, Call, Handler, Outcome, Result, failure, signed
from moh.worker.warden.processes import Lanes
from moh.worker.warden.uplink import Outside, Uplink

_MAX_ADDRESS = 128
_SYN_SENT, _CLOSED = 2, 7


class Connections:
    def __init__(
        self,
        uplink: Uplink,
        outside: Outside,
        lanes: Lanes,
        unix: UnixSockets,
        resolver: Resolver,
        name_server: socket.socket | None,
        *,
        online: bool,
    ) -> None:
        """`name_server` is the resolver's socket in the jail's own network namespace, if it has one."""
        self._uplink, self._outside, self._lanes, self._unix, self._resolver = uplink, outside, lanes, unix, resolver
        self._name_server, self._online = name_server, online
        self._sockets = Sockets(namespaces=name_server is not None)
        self._chosen_port = 0

    def handlers(self) -> dict[str, Handler]:
        return {"socket": self._sockets.create, "connect": self.connect, "bind": self.bind, "listen": self.listen}

    def _in_jail(self, sock: socket.socket) -> bool:
        return self._name_server is not None and network_of(sock) == network_of(self._name_server)

    def _later(self, call: Call, sock: socket.socket, work: Callable[[], None]) -> Result:
        """One slow connection must not hold up the jail's other calls."""
        lane = self._lanes.of(call.pid)

        def attempt() -> Result:
            try:
                with sock:
                    work()
            except Bar as bar:
                self._uplink.barred(lane, bar.what, bar.remedy)
                raise
            return 0

        self._outside.start(partial(call.answer_with, attempt))
        return Outcome.ANSWERED

    def connect(self, call: Call, fd: int, address: int, size: int, *_: int) -> Result:
        raw = _address(call, address, size)
        if (sock := self._sockets.take(call, fd, for_good=True)) is None:
            raise failure(errno.EISCONN)
        family = addresses.family_of(raw)
        if family == sock.family == socket.AF_UNIX:
            return self._later(call, sock, self._unix.connector(call, sock, raw, in_jail=self._in_jail(sock)))
        if family not in INET or sock.family not in INET:  # A disconnection, netlink, or a mistake.
            if family not in (socket.AF_UNSPEC, socket.AF_NETLINK):
                raise failure(errno.EAFNOSUPPORT)
            kernel.connect(sock.fileno(), raw)
            return 0
        to = addresses.parse(raw)
        if sock.type != socket.SOCK_STREAM:  # It is in the jail's namespace, or else cannot send.
            if self._name_server and to.port == DNS_PORT:
                raw = addresses.endpoint(*self._name_server.getsockname()).raw(sock.family)
            kernel.connect(sock.fileno(), raw)
            return 0
        if family != sock.family:
            raise failure(errno.EAFNOSUPPORT)
        in_jail = self._in_jail(sock)
        if in_jail and to.is_local and addresses.is_taken(to):
            return self._later(call, sock, partial(kernel.connect, sock.fileno(), raw))
        if (state := sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]) != _CLOSED:
            raise failure(errno.EALREADY if state == _SYN_SENT else errno.EISCONN)
        slot, lane = Slot(call, fd, watched=self._name_server is not None), self._lanes.of(call.pid)
        return self._later(call, sock, partial(self._dial, lane, sock, in_jail, slot, to))

    def _dial(self, lane: int | None, sock: socket.socket, in_jail: bool, slot: Slot, to: Endpoint) -> None:
        if not self._online:
            raise failure(errno.ENETUNREACH)
        if to.port == DNS_PORT:
            ours, theirs = socket.socketpair()
            self._outside.start(partial(self._resolver.serve_stream, ours, lane))
            with theirs:
                return slot.fill(theirs)
        host = self._resolver.name_of(to)
        if self._resolver.is_placeholder(to):
            return self._dial_name(lane, sock, slot, host, to.port)
        listeners = addresses.listeners(to) if to.is_local else ()
        if to.is_local and not listeners:
            raise failure(errno.ECONNREFUSED)
        permit = self._uplink.ask(lane, host, to.port, to.address, listeners)
        if not permit.allowed:
            raise failure(errno.ECONNREFUSED if to.is_local else errno.EACCES)
        if permit.proxy:
            return _swap(sock, slot, proxy.tunnel(permit.proxy, host, to.port), None)
        if in_jail:
            return _swap(sock, slot, socket.socket(sock.family), to)
        return kernel.connect(sock.fileno(), to.raw(sock.family))

    def _dial_name(self, lane: int | None, sock: socket.socket, slot: Slot, host: str, port: int) -> None:
        """For a name that was not looked up, because the person is to be asked, or only the proxy knows it."""
        permit = self._uplink.ask(lane, host, port)
        problem = failure(errno.EHOSTUNREACH if permit.allowed else errno.EACCES)
        found = [Endpoint(each.packed, port) for each in look_up(host)] if permit.allowed else []
        for to in found:
            if not self._uplink.ask(lane, host, port, to.address).allowed:
                raise failure(errno.EACCES)
        if permit.allowed and permit.proxy:
            return _swap(sock, slot, proxy.tunnel(permit.proxy, host, port), None)
        for to in found:
            try:
                return _swap(sock, slot, socket.create_connection((to.address, port), 30), None)
            except OSError as error:
                problem = error
        raise problem

    def bind(self, call: Call, fd: int, address: int, size: int, *_: int) -> Result:
        raw = _address(call, address, size)
        if (sock := self._sockets.take(call, fd, for_good=False)) is None:
            raise failure(errno.EINVAL)
        with sock:
            self._sockets.sweep()
            if sock.family == socket.AF_UNIX:
                self._unix.bind(call, sock, raw)
            else:
                self._require_ours(sock)
                kernel.bind(sock.fileno(), raw)
                self._chosen_port = int.from_bytes(raw[2:4]) or self._chosen_port
        return 0

    def listen(self, call: Call, fd: int, backlog: int, *_: int) -> Result:
        if (sock := self._sockets.take(call, fd, for_good=True)) is None:
            return 0  # It listens already, or is connected.
        with sock:
            if sock.family in INET:
                self._require_ours(sock)
                if self._name_server is None:
                    only_loopback(sock)
            sock.listen(signed(backlog) if signed(backlog) >= 0 else socket.SOMAXCONN)
            if sock.family in INET:
                port, inode = sock.getsockname()[1], os.fstat(sock.fileno()).st_ino
                self._uplink.report(Listening(self._lanes.of(call.pid), port, inode, port == self._chosen_port))
        return 0

    def _require_ours(self, sock: socket.socket) -> None:
        """A socket from outside is for the one connection, and an offline jail serves nothing on the host."""
        if not self._in_jail(sock) and (self._name_server or (not self._online and sock.family in INET)):
            raise failure(errno.EACCES)


def _address(call: Call, address: int, size: int) -> bytes:
    if not 2 <= signed(size) <= _MAX_ADDRESS:
        raise failure(errno.EINVAL)
    return call.read(address, signed(size))


def _swap(old: socket.socket, slot: Slot, new: socket.socket, to: Endpoint | None) -> None:
    """Puts a socket from outside in the caller's place, connecting it first as the caller would have."""
    with new:
        copy_options(old, new)
        new.setblocking(slot.blocking)
        try:
            if to:
                kernel.connect(new.fileno(), to.raw(new.family))
        except BlockingIOError:  # EINPROGRESS: the caller waits for the real connection, in its own way.
            slot.fill(new)
            raise
        slot.fill(new)
