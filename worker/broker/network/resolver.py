"""The jail's only name server. It ties names to addresses, so that host rules can judge a connection.

A name that the rules refuse is never looked up, and one that needs a question is not looked up before
the answer, so DNS carries nothing out. Only addresses are served (RFC 1035, RFC 3596).
Where names share an address, a connection to it counts as one to the name that was looked up last. So a secret's host
gets an address that stands for it alone.
"""

import itertools
import re
import socket
import struct
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from moh.policy.addresses import parse_host
from moh.worker.broker.network.addresses import SocketAddress, endpoint
from moh.worker.broker.network.sockets import WeakSocketSet
from moh.worker.broker.threads import HostThreads
from moh.worker.broker.uplink import Uplink

PORT = 53
_A, _AAAA = 1, 28
_FORMAT_ERROR, _NO_SUCH_NAME = 1, 3
_TTL = 5
_MAX_RECORDS, _MAX_NAMES, _MAX_AT_ONCE = 8, 1 << 16, 64
_LABEL = re.compile(rb"[\w-]{1,63}")
_RESERVED = 240 << 24  # No host has an address here, so one can stand for a name.


def parse_question(query: bytes) -> tuple[str, int, bytes] | None:
    """The name, the record type, and the question's own bytes."""
    labels, at = [], 12
    while at < len(query) and (size := query[at]):
        labels.append(query[at + 1 : at + 1 + size])
        at += 1 + size
    if not labels or at > 12 + 254 or len(query) < at + 5 or not all(map(_LABEL.fullmatch, labels)):
        return None
    return b".".join(labels).decode().lower(), int.from_bytes(query[at + 1 : at + 3]), query[12 : at + 5]


def response(query: bytes, question: bytes, code: int, addresses: list[bytes]) -> bytes:
    header = query[:2].ljust(2) + struct.pack("!5H", 0x8180 | code, bool(question), len(addresses), 0, 0)
    records = (struct.pack("!3HIH", 0xC00C, _A if len(a) == 4 else _AAAA, 1, _TTL, len(a)) + a for a in addresses)
    return header + question + b"".join(records)


def look_up(name: str, family: int = socket.AF_UNSPEC, port: int = 0) -> list[SocketAddress]:
    try:
        found = socket.getaddrinfo(name.encode(), 0, family, socket.SOCK_STREAM)
    except OSError:
        return []
    return list(dict.fromkeys(endpoint(str(address[0]), port) for *_, address in found))


def _is_in_hosts_file(name: str) -> bool:
    with suppress(OSError), open("/etc/hosts", errors="replace") as lines:
        return any(name in line.partition("#")[0].split() for line in lines.read().lower().split("\n") if name in line)
    return False


def _has_route(to: SocketAddress) -> bool:
    with suppress(OSError), socket.socket(to.family, socket.SOCK_DGRAM) as probe:
        probe.connect((to.address, PORT))  # Sends nothing.
        return True
    return False


def edge_addresses(hosts: set[str]) -> dict[str, bytes]:
    """The address that stands for each of the secrets' hosts that is a name. It is known before any look-up."""
    names = sorted(host for host in hosts if parse_host(host)[1] is None)
    return {name: number.to_bytes(4) for number, name in enumerate(names, _RESERVED + 1)}


class Resolver:
    """Its methods block, and run outside the jail."""

    def __init__(self, uplink: Uplink, host: HostThreads, denied_hosts: tuple[str, ...], edge_hosts: set[str]) -> None:
        self._edge_hosts = edge_hosts
        self._uplink, self._host, self._denied_hosts = uplink, host, denied_hosts
        self._names: OrderedDict[bytes, str] = OrderedDict()  # The name that each address was last given for.
        self._changing = threading.Lock()
        self._placeholders = edge_addresses(edge_hosts)
        self._names.update((address, name) for name, address in self._placeholders.items())
        self._unused = itertools.count(_RESERVED + 1 + len(self._placeholders))
        self._denied: dict[bytes, str] = {}
        self._denied_until = 0.0
        self._clients = WeakSocketSet()
        self._owners: dict[int, tuple[int | None, int]] = {}  # By port: a datagram socket's runner and inode.

    def note_owner(self, sock: socket.socket, runner: int | None) -> None:
        self._owners[sock.getsockname()[1]] = runner, self._clients.add(sock)

    def _owner_of(self, port: int) -> int | None:
        """None once that socket has closed, since any command can have its port now."""
        runner, inode = self._owners.get(port, (None, 0))
        return runner if inode in self._clients else None

    def name_of(self, to: SocketAddress) -> str:
        if to.packed in self._names or to.is_local:
            return self._names.get(to.packed, to.address)
        if time.monotonic() > self._denied_until:
            self._denied = {found.packed: name for name in self._denied_hosts for found in look_up(name)}
            self._denied_until = time.monotonic() + 60
        return self._denied.get(to.packed, to.address)

    def is_placeholder(self, to: SocketAddress) -> bool:
        return self._placeholders.get(self._names.get(to.packed, "")) == to.packed

    def _placeholder(self, name: str) -> bytes:
        with self._changing:
            if name not in self._placeholders:
                self._placeholders[name] = next(self._unused).to_bytes(4)
            return self._placeholders[name]

    def _remember(self, name: str, addresses: list[bytes]) -> None:
        """The oldest make room. A connection to one of those is then judged as one to a bare address."""
        with self._changing:
            for address in addresses:
                self._names[address] = name
                self._names.move_to_end(address)
            while len(self._names) > _MAX_NAMES:
                address, oldest = self._names.popitem(last=False)
                if self._placeholders.get(oldest) == address:
                    del self._placeholders[oldest]

    def answer(self, query: bytes, runner: int | None) -> bytes:
        if (parsed := parse_question(query)) is None:
            return response(query, b"", _FORMAT_ERROR, [])
        name, kind, question = parsed
        if kind not in (_A, _AAAA):
            return response(query, question, 0, [])
        family = socket.AF_INET if kind == _A else socket.AF_INET6
        if name.rpartition(".")[2] == "localhost":
            return response(query, question, 0, [endpoint("127.0.0.1" if kind == _A else "::1", 0).packed])
        permit = self._uplink.ask(runner, name)
        if not permit.allowed:
            return response(query, question, _NO_SUCH_NAME, [])
        listed = _is_in_hosts_file(name)  # Then no name server is asked, not even for the other family.
        if name in self._edge_hosts or ((permit.undecided or permit.proxy) and not listed):
            addresses = [self._placeholder(name)] if kind == _A else []
        else:  # The jail cannot tell which families the host has a route for, and would try IPv6 first.
            found = look_up(name, socket.AF_UNSPEC if listed else family)
            addresses = [to.packed for to in found if to.family == family and (kind == _A or _has_route(to))]
        self._remember(name, addresses)
        return response(query, question, 0, addresses[:_MAX_RECORDS])

    def serve_datagrams(self, sock: socket.socket) -> None:
        room = threading.Semaphore(_MAX_AT_ONCE)

        def reply(query: bytes, client: tuple[str, int]) -> None:
            with suppress(OSError):
                sock.sendto(self.answer(query, self._owner_of(client[1])), client)
            room.release()

        while room.acquire():
            self._host.start(partial(reply, *sock.recvfrom(512)))

    def serve_stream(self, runner: int | None, sock: socket.socket) -> None:
        with suppress(OSError), sock, sock.makefile("rb") as queries:
            while size := int.from_bytes(queries.read(2)):
                answer = self.answer(queries.read(size), runner)
                sock.sendall(len(answer).to_bytes(2) + answer)
