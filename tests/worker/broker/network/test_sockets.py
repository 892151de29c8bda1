"""A socket behaves as it does outside, though the broker connects it."""

import resource
import socket

import pytest

from tests.netns import PUBLIC
from tests.worker.broker.network.checks import check


def test_connecting_keeps_its_ways(net, anywhere):
    net.web(PUBLIC, name="site.test")
    expected = {
        f"finish(*begin('{PUBLIC}'))": None,
        f"finish(*begin('{PUBLIC}', 81))": "ECONNREFUSED",
        f"get('{PUBLIC}', 81)": "ECONNREFUSED",
        "finish(*begin('127.0.0.1', 81))": "ECONNREFUSED",
        "get('203.0.115.1')": "ENETUNREACH",
        f"asked_again('{PUBLIC}', 80)": "EISCONN",
        f"asked_again('{PUBLIC}', 81)": "ECONNREFUSED",
        "retried(AF_INET, ('127.0.0.1', 8000))": "connected",
        "retried(AF_UNIX, 'late')": "connected",
        f"polled('{PUBLIC}')": True,
        f"options_kept('{PUBLIC}')": True,
        "dial('site.test').getpeername()": [PUBLIC, 80],
        "serve(('', 8001)) and dial(socket.gethostname(), 8001).getpeername()": ["127.0.0.1", 8001],
        "serve(('::', 8002), AF_INET6) and [dial(host, 8002).close() for host in ('::1', '127.0.0.1')]": [None, None],
    }
    assert "blocked" not in check(anywhere, expected)


def test_a_slow_dial_stalls_nothing_else(net, anywhere):
    net.web(PUBLIC)
    # The one place in its queue is taken, so the kernel ignores whoever comes next.
    with socket.create_server((PUBLIC, 81), backlog=0), socket.create_connection((PUBLIC, 81)):
        expected = {
            f"begin('{PUBLIC}', 81)[1]": "EINPROGRESS",
            "select.select([], held, [], 0)[1]": [],
            f"held[0].connect(('{PUBLIC}', 81))": "EALREADY",
            f"while_blocked(lambda: dial('{PUBLIC}', 81), lambda: sh('touch x; ls x') + get('{PUBLIC}'))": [
                f"x{PUBLIC}",
                True,
            ],
        }
        check(anywhere, expected)


@pytest.mark.slow
def test_2000_connections_leak_nothing(net, anywhere):
    with socket.create_server((PUBLIC, 80), backlog=4096) as listener:
        expected = {
            f"sum(dial('{PUBLIC}').close() is None for _ in range(2000))": 2000,
            "serve(('', 8000)) and sum(dial('127.0.0.1', 8000).close() is None for _ in range(100))": 100,
        }
        check(anywhere, expected, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512)))
        for _ in range(2000):
            with listener.accept()[0] as connection:
                assert connection.recv(1) == b""
