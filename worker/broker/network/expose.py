"""Opening a server in the jail to the person's own browser: on the host's loopback, and to this user only."""

import socket
from contextlib import suppress
from functools import partial

from moh.worker.broker.network import addresses, peers
from moh.worker.broker.network.streams import pump
from moh.worker.broker.threads import HostThreads, background
from moh.worker.broker.uplink import Uplink
from moh.worker.protocol.control import BlockReport

_LOCALHOST = ("127.0.0.1", "::1")


class Exposures:
    def __init__(self, uplink: Uplink, host: HostThreads) -> None:
        self._uplink, self._host = uplink, host
        self._ports: set[int] = set()

    def open(self, port: int, runner: int | None) -> None:
        if port in self._ports:
            return
        try:
            door = self._host.run(partial(socket.create_server, (_LOCALHOST[0], port)))
        except OSError as error:
            what = f"opening port {port} on the host: {error.strerror}"
            self._uplink.post(BlockReport(runner, what, "serve on another port"))
        else:
            self._ports.add(port)
            background(partial(self._serve, door, port))

    def _serve(self, door: socket.socket, port: int) -> None:
        """Gives the host its port back once the server has gone."""
        door.settimeout(2)
        with door:
            while True:
                try:
                    visitor, _ = door.accept()
                except TimeoutError:
                    if any(addresses.is_taken(addresses.endpoint(address, port)) for address in _LOCALHOST):
                        continue
                    break
                background(partial(self._admit, visitor, port))
        self._ports.discard(port)

    def _admit(self, visitor: socket.socket, port: int) -> None:
        with visitor, suppress(OSError):
            if not self._host.run(partial(peers.is_this_user, visitor)):
                return
            for address in _LOCALHOST:
                with suppress(ConnectionRefusedError), socket.create_connection((address, port)) as server:
                    background(partial(pump, visitor.dup(), server.dup()))
                    pump(server, visitor)
                    return
