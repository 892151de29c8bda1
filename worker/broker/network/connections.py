"""connect(2), bind(2) and listen(2): none is ever continued. The broker dials the very address that was judged.

A connection may wait for the person, so each is made on a thread of its own.
"""

import errno
import socket
from collections.abc import Callable
from functools import partial

from moh.policy.addresses import LOCALHOST
from moh.worker.broker.inspections import Inspection, Inspections
from moh.worker.broker.network import addresses, diag
from moh.worker.broker.network.addresses import SocketAddress
from moh.worker.broker.network.descriptors import CallerDescriptor
from moh.worker.broker.network.resolver import PORT as DNS_PORT
from moh.worker.broker.network.resolver import Resolver, look_up
from moh.worker.broker.network.sockets import INET, Network, WeakSocketSet, copy_options
from moh.worker.broker.network.streams import served_by
from moh.worker.broker.network.unix import UnixSockets
from moh.worker.broker.syscall import Denied, Disposition, Handler, Result, Syscall, failure, signed
from moh.worker.broker.threads import HostThreads
from moh.worker.broker.uplink import Uplink
from moh.worker.confine import kernel
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Handover, Listening, Permit
from moh.worker.protocol.plan import Plan

_MAX_ADDRESS = 128
_SECONDS = 30


class Connections:
    def __init__(
        self,
        plan: Plan,
        network: Network,
        unix: UnixSockets,
        uplink: Uplink,
        host: HostThreads,
        runners: Runners,
        inspections: Inspections,
    ) -> None:
        self._network, self._unix, self._uplink, self._host, self._runners = network, unix, uplink, host, runners
        self._online, self._inspections = plan.online, inspections
        self._resolver = Resolver(uplink, host, plan.denied_hosts, {site.host for site in plan.edge_sites})
        self._edge_sites = plan.edge_sites
        if network.name_server and plan.online:
            host.start(partial(self._resolver.serve_datagrams, network.name_server))
        self._chosen_ports: set[int] = set()
        self._listening = WeakSocketSet()
        self._listening_on: dict[int, list[int]] = {}  # Inodes by port. Some may have closed.

    def handlers(self) -> dict[str, Handler]:
        return {"connect": self.connect, "bind": self.bind, "listen": self.listen}

    def connect(self, call: Syscall, fd: int, address: int, size: int, *_: int) -> Result:
        raw = _address(call, address, size)
        family = addresses.family_of(raw)
        sock = self._network.take_to_connect(call, fd, family)
        is_private = self._network.is_private(sock)
        if family == sock.family == socket.AF_UNIX:
            return self._later(call, sock, self._unix.connector(call, sock, raw, is_private=is_private))
        if family not in INET or sock.family not in INET or sock.type != socket.SOCK_STREAM:
            with sock:
                if family not in (socket.AF_UNSPEC, socket.AF_NETLINK, *(INET if sock.family in INET else ())):
                    raise failure(errno.EAFNOSUPPORT if sock.family in INET else errno.EINVAL)
                self._network.set_peer(sock, raw)
                self._note_owner(call, sock)
            return 0
        if family != sock.family:
            raise failure(errno.EAFNOSUPPORT)
        to = addresses.parse(raw)
        if is_private and to.is_local and addresses.is_taken(to):  # One of the jail's own servers.
            connect = partial(kernel.connect, sock.fileno(), raw)
            inspection = self._inspections.of(call)
            return self._later(
                call, sock, partial(self._if_permitted, inspection, to, connect) if inspection else connect
            )
        if (state := addresses.state_of(sock)) != addresses.CLOSED:
            raise failure(errno.EALREADY if state == addresses.SYN_SENT else errno.EISCONN)
        descriptor = CallerDescriptor(call, fd)
        self._network.before_dialling(descriptor, sock, to)
        return self._later(call, sock, partial(self._dial, self._runners.of(call.pid), sock, descriptor, to))

    def _if_permitted(self, inspection: Inspection, to: SocketAddress, connect: Callable[[], None]) -> None:
        """The gate knows whose server it is, and a job's could act for the caller."""
        listeners = self._still_listening(to.port)
        if not (listeners and self._uplink.ask(inspection.runner, LOCALHOST, to.port, to.address, listeners).allowed):
            raise failure(errno.ECONNREFUSED)
        connect()

    def _still_listening(self, port: int) -> tuple[int, ...]:
        return tuple(inode for inode in self._listening_on.get(port, ()) if inode in self._listening)

    def _note_owner(self, call: Syscall, sock: socket.socket) -> None:
        """A look-up arrives as a datagram, and only its port can tell whose step it belongs to."""
        if sock.family in INET and sock.type == socket.SOCK_DGRAM:
            self._resolver.note_owner(sock, self._runners.of(call.pid))

    def _later(self, call: Syscall, sock: socket.socket, work: Callable[[], None]) -> Result:
        """One slow connection must not hold up the jail's other calls."""

        def attempt() -> Result:
            with sock:
                try:
                    work()
                except OSError as error:
                    if error.errno == errno.EINPROGRESS:  # After any other error the caller may try again.
                        self._network.release(sock)
                    raise
                if sock.type != socket.SOCK_DGRAM:
                    self._network.release(sock)
            return 0

        self._host.start(partial(call.answer_with, attempt))
        return Disposition.ANSWERED

    def _dial(self, runner: int | None, sock: socket.socket, descriptor: CallerDescriptor, to: SocketAddress) -> None:
        if not self._online:
            raise failure(errno.ENETUNREACH)
        if to.port == DNS_PORT:
            return _swap(sock, descriptor, served_by(partial(self._resolver.serve_stream, runner)))
        host = self._resolver.name_of(to)
        is_for_edge = any(site.covers(host, to.port) for site in self._edge_sites)
        if self._resolver.is_placeholder(to):
            proxy, found = self._permit_name(runner, host, to.port)
        else:
            proxy, found = self._permit(runner, host, to.port, to).proxy, [to]
            if not (proxy or is_for_edge):
                if self._network.is_private(sock):
                    return _swap(sock, descriptor, socket.socket(sock.family), to)
                return kernel.connect(sock.fileno(), to.raw(sock.family))
        if is_for_edge:  # A server that is not there yet could be one that the command is about to start.
            found = [each for each in found if not each.is_local or diag.listeners(each)]
        server = self._tunnel(runner, proxy, host, to.port) if proxy else _first_to_answer(found)
        if not is_for_edge:
            return _swap(sock, descriptor, server)
        handover = Handover(runner, host, to.port, direct=not proxy)
        return _swap(sock, descriptor, served_by(lambda command: self._uplink.hand_over(handover, command, server)))

    def _permit_name(self, runner: int | None, host: str, port: int) -> tuple[str | None, list[SocketAddress]]:
        """The proxy and the addresses for a name that the command has only a placeholder for."""
        permit = self._permit(runner, host, port, None)
        found = look_up(host, port=port)
        for to in found:
            permit = self._permit(runner, host, port, to)
        if not (found or permit.proxy):
            raise failure(errno.EHOSTUNREACH)
        return permit.proxy, found

    def _permit(self, runner: int | None, host: str, port: int, to: SocketAddress | None) -> Permit:
        """A refusal on loopback looks like a closed port, so that programs go on to their other address for it."""
        local = to is not None and to.is_local
        listeners = diag.listeners(to) if to and local else ()
        if not (permit := self._uplink.ask(runner, host, port, to.address if to else None, listeners)).allowed:
            raise failure(errno.ECONNREFUSED if local else errno.EACCES)
        return permit

    def _tunnel(self, runner: int | None, proxy: str, host: str, port: int) -> socket.socket:
        from moh.worker.broker.network.proxy import Tunnel  # h11 is slow to load, and few need it.

        try:
            return Tunnel(proxy, host, port).open()
        except Denied as denied:
            self._uplink.blocked(runner, denied.what, denied.remedy)
            raise

    def bind(self, call: Syscall, fd: int, address: int, size: int, *_: int) -> Result:
        raw = _address(call, address, size)
        with self._network.take(call, fd) as sock:
            self._network.before_binding(sock)
            if sock.family == socket.AF_UNIX:
                self._unix.bind(call, sock, raw)
            else:
                self._network.require_may_serve(sock)
                kernel.bind(sock.fileno(), raw)
                self._chosen_ports.add(int.from_bytes(raw[2:4]))
                self._note_owner(call, sock)
        return 0

    def listen(self, call: Syscall, fd: int, backlog: int, *_: int) -> Result:
        with self._network.take(call, fd) as sock:
            if sock.family in INET:
                self._network.require_may_serve(sock)
            self._network.listen(call, fd, sock, signed(backlog) if signed(backlog) >= 0 else socket.SOMAXCONN)
            if sock.family in INET:
                port, inode = sock.getsockname()[1], self._listening.add(sock)
                self._listening_on[port] = [*self._still_listening(port), inode]
                chosen, on_host = port in self._chosen_ports, not self._network.is_private(sock)
                self._uplink.report(Listening(self._runners.of(call.pid), port, inode, chosen, on_host))
        return 0


def _address(call: Syscall, address: int, size: int) -> bytes:
    if not 2 <= signed(size) <= _MAX_ADDRESS:
        raise failure(errno.EINVAL)
    return call.read(address, signed(size))


def _first_to_answer(found: list[SocketAddress]) -> socket.socket:
    problem = failure(errno.ECONNREFUSED)
    for to in found:
        try:
            return socket.create_connection((to.address, to.port), _SECONDS)
        except OSError as error:
            problem = failure(error.errno or errno.ETIMEDOUT)  # Python's own timeout has no number.
    raise problem


def _swap(
    old: socket.socket, descriptor: CallerDescriptor, new: socket.socket, to: SocketAddress | None = None
) -> None:
    """Puts a socket from outside in the caller's place, connecting it first as the caller would have."""
    with new:
        copy_options(old, new)
        new.setblocking(descriptor.blocking)
        try:
            if to:
                kernel.connect(new.fileno(), to.raw(new.family))
        except BlockingIOError:  # EINPROGRESS: the caller waits for the real connection, in its own way.
            descriptor.replace_with(new, old)
            raise
        descriptor.replace_with(new, old)
