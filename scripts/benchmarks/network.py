"""Connections from inside the sandbox to a test host on the benchmark's own loopback, and the same from outside."""

import json
import socket
import sys
from contextlib import contextmanager
from functools import partial

from scripts.benchmarks.harness import MECHANISMS, run
from scripts.benchmarks.report import Row, over
from tests.netns import PUBLIC, net
from tests.support import MOH

BLOCK = bytes(1 << 22)
CLIENT = """
import json, socket, subprocess, sys, time

address, size, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

def rate(work, count):
    began = time.perf_counter()
    for _ in range(count):
        work()
    return count / (time.perf_counter() - began)

def download():
    curl = ["curl", "-fsSo", "/dev/null", "-w", "%{size_download}", "http://files.test/"]
    assert int(subprocess.check_output(curl)) == size

def greeted(timeout):
    with socket.socket() as client:
        client.settimeout(timeout)
        client.connect((address, 7))
        assert client.recv(2) == b"hi"

def own():
    with socket.socket() as client:
        client.connect(listener.getsockname())
        listener.accept()[0].close()

def look_up():
    assert socket.getaddrinfo("files.test", 80)[0][4][0] == address

listener = socket.create_server(("127.0.0.1", 0))
print(json.dumps({
    "download": rate(download, 1) * size / 1e9,
    "blocking connections": rate(lambda: greeted(None), count),
    "non-blocking connections": rate(lambda: greeted(30), count),
    "connections to its own server": rate(own, count),
    "name lookups": rate(look_up, count // 5),
}))
"""


def _send_file(blocks, connection):
    connection.recv(1 << 16)
    connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % (blocks * len(BLOCK)))
    for _ in range(blocks):
        connection.sendall(BLOCK)


def measure(bench):
    place, blocks, count = bench.place(), bench.size(256, 16), bench.size(500, 50)
    client = sys.executable, place.write("client.py", CLIENT), PUBLIC, blocks * len(BLOCK), count

    def rates(*prefix, **options):
        return json.loads(run(place, *prefix, *client, **options).stdout)

    with contextmanager(net.__wrapped__)(place.root) as network:
        network.names["files.test"] = [PUBLIC]
        network.serve(socket.create_server((PUBLIC, 80)), partial(_send_file, blocks))
        network.serve(socket.create_server((PUBLIC, 7)), lambda connection: connection.sendall(b"hi"))
        inside = partial(rates, MOH, "exec", "--allow=bash", "--")
        contenders = {mechanism: partial(inside, namespaces=kind) for mechanism, kind in MECHANISMS.items()}
        figures = bench.in_turns({"outside": rates, **contenders}, 3, warm_up=False)
    for name, outside in figures["outside"].items():
        target, unit = (over(1), "GB/s") if name == "download" else (None, "a second")
        for mechanism in MECHANISMS:
            yield Row(f"{name}, {mechanism}", figures[mechanism][name], "outside", outside, target, unit)
