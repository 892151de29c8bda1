import os
import socket
from contextlib import ExitStack

import pytest

from moh.worker.broker.network import addresses, diag


@pytest.mark.parametrize("has_module", [True, False])
def test_listeners_are_all_that_a_connection_could_reach(monkeypatch, has_module):
    if has_module:
        monkeypatch.delattr(addresses, "tcp_sockets")
    else:
        monkeypatch.setattr(diag, "_SOCK_DIAG_BY_FAMILY", 99)
    with ExitStack() as stack:

        def listen(address, port):
            sock = stack.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            sock.bind((address, port))
            sock.listen()
            return sock

        port = (first := listen("127.0.0.1", 0)).getsockname()[1]
        # So many that they fill several replies.
        reachable = [first, *(listen(address, port) for address in ["0.0.0.0", "::", "::ffff:127.0.0.1"] * 100)]
        listen("127.0.0.2", port), listen("::1", port), listen("127.0.0.1", 0)
        stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        found = diag.listeners(addresses.endpoint("127.0.0.1", port))
        assert sorted(found) == sorted(os.fstat(sock.fileno()).st_ino for sock in reachable)
    assert diag.listeners(addresses.endpoint("127.0.0.1", port)) == ()
