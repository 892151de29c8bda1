"""Requests and downloads through the edge, against the same from the sandbox to a host that has no secret."""

import json
import os
import sys
from contextlib import contextmanager
from functools import partial

from scripts.benchmarks.harness import MECHANISMS, run
from scripts.benchmarks.report import Row, adds_under, over
from tests.netns import net
from tests.supervisor.secrets.hosts import Hosts
from tests.support import MOH

BLOCK = os.urandom(1 << 22)
CLIENT = """
import http.client, json, os, statistics, subprocess, sys, time

host, size, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
connection = http.client.HTTPSConnection(host)

def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began

def request():
    connection.request("GET", "/", headers=headers)
    assert connection.getresponse().read() == b"small"

def connect():
    connection.close()
    request()

def download():
    curl = ["curl", "-fsSo", "/dev/null", "-w", "%{size_download}", "-u", "me:" + os.environ["TOKEN"]]
    assert int(subprocess.check_output([*curl, f"https://{host}/large"])) == size

print(json.dumps({
    "a new connection and its request": 1000 * statistics.median(seconds(connect) for _ in range(count // 10)),
    "a request, once connected": 1000 * statistics.median(seconds(request) for _ in range(count)),
    "a download": size / 1e6 / seconds(download),
}))
"""
TARGETS = {"a request, once connected": (adds_under(3), "ms"), "a download": (over(200), "MB/s")}


def _large(blocks, request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (blocks * len(BLOCK)))
    for _ in range(blocks):
        request.wfile.write(BLOCK)


def measure(bench):
    place, blocks, count = bench.place(), bench.size(128, 16), bench.size(500, 50)
    moh = MOH, "exec", "--allow=bash"
    with_secret = *moh, "--secret=TOKEN=api.test"

    def figures(host, namespaces, *flags):
        client = sys.executable, place.write("client.py", CLIENT), host, blocks * len(BLOCK), count
        return json.loads(run(place, *with_secret, *flags, "--", *client, namespaces=namespaces).stdout)

    with contextmanager(net.__wrapped__)(place.root) as network:
        Hosts(network, place).serve({"/": "small", "/large": partial(_large, blocks)}, "api.test", "open.test")
        for mechanism, kind in MECHANISMS.items():
            taken = bench.in_turns({host: partial(figures, host, kind) for host in ("api.test", "open.test")}, 3)
            for name, direct in taken["open.test"].items():
                target, unit = TARGETS.get(name, (None, "ms"))
                yield Row(f"{name}, {mechanism}", taken["api.test"][name], "not through the edge", direct, target, unit)

        more = {f"TOKEN{n}": os.urandom(20).hex() for n in range(9)}
        place.env |= more
        flags = {"ten": [f"--secret={name}=api.test" for name in more], "one": []}
        taken = bench.in_turns({key: partial(figures, "api.test", True, *each) for key, each in flags.items()}, 3)
        for name, (target, unit) in TARGETS.items():
            yield Row(f"{name}, with ten secrets", taken["ten"][name], "with one", taken["one"][name], target, unit)

    starts = {"with": (*with_secret, "--", "true"), "without": (*moh, "--", "true")}
    taken = bench.in_turns({name: lambda argv=argv: run(place, *argv).ms for name, argv in starts.items()}, 15)
    yield Row("`moh exec true` with a secret", taken["with"], "with none", taken["without"])
