"""Opening a server in the jail to the person's own browser: on the host's loopback, and to this user only."""

import os
import socket
from contextlib import suppress
from functools import partial

from moh.worker.network import addresses
from moh.worker.warden.uplink import Outside, Uplink, background

_LOCALHOST = ("127.0.0.1", "::1")


class Exposures:
    def __init__(self, uplink: Uplink, outside: Outside) -> None:
        self._uplink, self._outside = uplink, outside
        self._ports: set[int] = set()

    def open(self, port: int) -> None:
        if port in self._ports:
            return
        try:
            door = self._outside.run(partial(socket.create_server, (_LOCALHOST[0], port)))
        except OSError as error:
            self._uplink.barred(None, f"opening port {port} on the host: {error.strerror}", "serve on another port")
        else:
            self._ports.add(port)
            background(partial(self._serve, door, port))

    def _serve(self, door: socket.socket, port: int) -> None:
        """Gives the host its port back once the server has gone."""
        door.settimeout(2)
        with door:
            while True:
                try:
                    visitor, (_, from_port) = door.accept()
                except TimeoutError:
                    if any(addresses.is_taken(addresses.endpoint(address, port)) for address in _LOCALHOST):
                        continue
                    break
                background(partial(self._admit, visitor, from_port, port))
        self._ports.discard(port)

    def _admit(self, visitor: socket.socket, from_port: int, port: int) -> None:
        with visitor, suppress(OSError):
            rows = self._outside.run(lambda: list(addresses.tcp_sockets(from_port, only_listening=False)))
            if {row.uid for row in rows if row.inode} != {os.geteuid()}:
                return
            for address in _LOCALHOST:
                with suppress(ConnectionRefusedError), socket.create_connection((address, port)) as server:
                    background(partial(_pump, visitor.dup(), server.dup()))
                    _pump(server, visitor)
                    return


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with source, sink, suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while data := source.recv(1 << 18):
                sink.sendall(data)
        finally:
            sink.shutdown(socket.SHUT_WR)
