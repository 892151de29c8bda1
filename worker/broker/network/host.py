"""The network of a jail whose sockets are all the host's.

Docker forbids copying a socket out of a process. So the broker makes every socket, and keeps a copy until it is
connected or listens. A server listens on the loopback alone, where `servers` keeps other users from it.
Nobody can tell who sent a datagram, so no socket here receives one.
"""

import errno
import os
import socket
import threading
import time
from functools import cached_property

from moh.worker.broker.network import addresses
from moh.worker.broker.network.addresses import SocketAddress
from moh.worker.broker.network.descriptors import CallerDescriptor, inode_of
from moh.worker.broker.network.holders import Copy, Holders
from moh.worker.broker.network.servers import LOOK_SECONDS, Servers
from moh.worker.broker.network.sockets import INET, Network, adopt, is_datagram, new_socket, only_loopback
from moh.worker.broker.syscall import Handler, Result, Syscall, failure, signed
from moh.worker.broker.threads import background
from moh.worker.confine import kernel

_SWEEP_AT = 64


class HostNetwork(Network):
    resolv_conf = "nameserver 127.0.0.1\noptions use-vc\n"  # Over TCP, whose port 53 leads to the jail's resolver.

    def __init__(self, *, online: bool) -> None:
        self._online, self._servers = online, Servers()
        self._kept: dict[int, Copy] = {}  # By inode.
        self._bound: set[int] = set()  # Those of them that hold a port or a name.
        self._holders, self._sweeping = Holders(), threading.Lock()
        self._sweep_at = _SWEEP_AT

    def handlers(self) -> dict[str, Handler]:
        accept = self._servers.accept
        return super().handlers() | {
            "accept": lambda call, fd, address, size, *_: accept(call, fd, address, size, 0),
            "accept4": lambda call, fd, address, size, flags, *_: accept(call, fd, address, size, flags),
        }

    def create(self, call: Syscall, family: int, kind: int, protocol: int, *_: int) -> Result:
        if is_datagram(sock := new_socket(family, kind, protocol)):
            kernel.drop_all_packets(sock.fileno())
        self._keep(call, sock, number := call.add(sock.fileno(), signed(kind)))
        return number

    def _keep(self, call: Syscall, sock: socket.socket, fd: int) -> None:
        if len(self._kept) >= self._sweep_at:
            self._drop_closed(list(self._kept))
            self._sweep_at = _SWEEP_AT + 2 * len(self._kept)
        self._kept[os.fstat(sock.fileno()).st_ino] = Copy(sock, call, fd)

    def _copy(self, call: Syscall, fd: int) -> socket.socket | None:
        """None once the socket is connected or listens."""
        if not (kept := self._kept.get(inode_of(call, fd))):
            return None
        kept.seen_at(call, fd)
        return adopt(os.dup(kept.sock.fileno()))

    def take(self, call: Syscall, fd: int) -> socket.socket:
        if (sock := self._copy(call, fd) or self._servers.copy(call, fd)) is None:
            raise failure(errno.EINVAL)  # It is connected.
        return sock

    def take_to_connect(self, call: Syscall, fd: int, family: int) -> socket.socket:
        """Ruby and Perl connect a second time to learn how the first went, and must hear what the kernel would say."""
        if sock := self._copy(call, fd):
            self._servers.sweep()
            return sock
        inode = inode_of(call, fd)
        states = [row.state for row in addresses.tcp_sockets(f" {inode} ") if row.inode == inode]
        if states or family not in INET:
            raise failure(errno.EALREADY if addresses.SYN_SENT in states else errno.EISCONN)
        CallerDescriptor(call, fd).replace_with(fresh := socket.socket(family))  # One that failed may be tried again.
        self._keep(call, fresh, fd)
        raise failure(errno.ECONNREFUSED)

    def is_private(self, sock: socket.socket) -> bool:
        return False

    def before_dialling(self, descriptor: CallerDescriptor, sock: socket.socket, to: SocketAddress) -> None:
        if to.is_local:
            self._servers.expect(sock)

    def set_peer(self, sock: socket.socket, raw: bytes) -> None:
        try:
            kernel.connect(sock.fileno(), raw)
        finally:
            if sock.family in INET and sock.type == socket.SOCK_DGRAM:
                only_loopback(sock)  # A disconnection undoes it.

    def require_may_serve(self, sock: socket.socket) -> None:
        if not self._online and sock.family in INET:
            raise failure(errno.EACCES)

    def listen(self, call: Syscall, fd: int, sock: socket.socket, backlog: int) -> None:
        if sock.family in INET:
            only_loopback(sock)
        sock.listen(backlog)
        self._servers.keep(call, fd, sock)
        self._holds_ports.set()
        self.release(sock)

    def release(self, sock: socket.socket) -> None:
        self._kept.pop(os.fstat(sock.fileno()).st_ino, None)  # The copy closes with its last reference.

    def before_binding(self, sock: socket.socket) -> None:
        if sock.family != socket.AF_NETLINK:  # glibc binds one at each look-up, and it takes nothing from anyone.
            self.free_ports()
            self._bound.add(os.fstat(sock.fileno()).st_ino)
            self._holds_ports.set()

    def free_ports(self) -> None:
        self._drop_closed(list(self._bound))
        if self._servers.sweep() or self._bound:
            self._holds_ports.set()

    def _drop_closed(self, inodes: list[int]) -> None:
        """No reference to a dropped copy outlasts the lock, or a bind that waits for it would find the port taken."""
        with self._sweeping:
            for inode in self._holders.closed(self._copies(inodes)):
                self._kept.pop(inode, None)
            self._bound.difference_update(inode for inode in inodes if inode not in self._kept)

    def _copies(self, inodes: list[int]) -> dict[int, Copy]:
        return {inode: copy for inode in inodes if (copy := self._kept.get(inode))}

    @cached_property
    def _holds_ports(self) -> threading.Event:
        """While it is set, a thread keeps freeing ports. That starts at the first bind, when the broker is confined."""
        holds_ports = threading.Event()

        def keep_freeing() -> None:
            while holds_ports.wait():
                time.sleep(LOOK_SECONDS)
                holds_ports.clear()
                self.free_ports()

        background(keep_freeing)
        return holds_ports
