"""Long runs: nothing piles up, and a lost worker or connection costs little.

MOH_SOAK_STEPS sets the length of the soak, and MOH_CHAOS_SEED picks other faults.
"""

import os
import random
import socket
import struct
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from scripts.benchmarks.model import ScriptedModel
from tests.support import Machine, Place, events

STEPS = int(os.environ.get("MOH_SOAK_STEPS", "300"))
SEED = int(os.environ.get("MOH_CHAOS_SEED", "1"))
SLACK = 1 << 20  # The allocator's, and caches that fill.
# Bytes held for each byte of history that is sent: events as objects, ended jobs, and the encoded requests.
HISTORY_COST = 8
SERVER = """
import _socket, sys
listener = _socket.socket()
listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
listener.bind(("127.0.0.1", int(sys.argv[1])))
listener.listen()
while True:
    with open(listener._accept()[0], "w") as client:
        client.write("served")
"""


@pytest.fixture(params=[Machine(), Machine(None, "docker")], ids=["namespaces", "landlock"])
def place(scratch, request):
    return Place(scratch, request.param)


class Witness(ScriptedModel):
    """moh waits while the model answers, so that is when its processes can be looked at."""

    def converse(self, place, *flags):
        self.serve_to(place)
        argv = place.argv("run", "--allow=bash", "--allow=write", "--max-iterations=1000000", *flags, "go")
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.supervisor = psutil.Popen(argv, cwd=place.project, env=place.env, **pipes)
        try:
            stdout, stderr = self.supervisor.communicate(timeout=120 + STEPS / 5)
        finally:
            if self.supervisor.poll() is None:
                self.supervisor.kill()
        assert self.supervisor.returncode == 0, stderr[-2000:]
        return SimpleNamespace(stdout=stdout)

    def workers(self):
        return self.supervisor.children(recursive=True)


def holdings(processes):
    held = Counter()
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            seen = process.as_dict(["num_fds", "num_threads", "memory_info", "status"], ad_value=0)
            held.update(processes=1, descriptors=seen["num_fds"], threads=seen["num_threads"])
            held.update(memory=seen["memory_info"].rss - seen["memory_info"].shared)
            held.update(busy=seen["status"] != psutil.STATUS_SLEEPING)
            with suppress(OSError):  # A zombie has none.
                held.update(mounts=Path(f"/proc/{process.pid}/mountinfo").read_text().count("\n"))
    return held


class Accountant(Witness):
    def __init__(self, calls, audits):
        super().__init__(calls)
        self.audits, self.samples = audits, []

    def answer(self, connection, step, reply):
        if step in self.audits:
            self.samples.append((*self.at_rest(), len(self.request)))
        connection.sendall(reply)

    def at_rest(self):
        before = None
        for _ in range(200):
            sample = holdings([self.supervisor]), holdings(self.workers())
            if sample == before and not any(side["busy"] for side in sample):
                break
            before = sample
            time.sleep(0.05)
        return sample


def unused_port():
    """Below those that the kernel hands out, one of which another test could get while the server is down."""
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in random.SystemRandom().sample(range(1024, lowest), 20):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no port is free")


def cycle(number, port):
    """Each step's tool and arguments, with the status and a piece of the output that it must have."""
    serve = f"exec {sys.executable} -IS server.py {port}"
    fetch = f"until cat </dev/tcp/127.0.0.1/{port}; do sleep 0.01; done"
    return [
        ("write", {"path": "notes.txt", "content": f"draft {number}\n"}, "ok", ""),
        ("edit", {"path": "notes.txt", "oldText": "draft", "newText": "final"}, "ok", ""),
        ("grep", {"pattern": "final"}, "ok", f"final {number}"),
        ("glob", {"pattern": "*.txt"}, "ok", "notes.txt"),
        ("bash", {"command": "sleep 600 | cat", "timeout": 0.01}, "timeout", ""),
        ("bash", {"command": serve, "background": True}, "ok", "running"),
        ("bash", {"command": fetch}, "ok", "served"),
        ("job", {"action": "stop", "id": number + 1}, "ok", "stopped"),
        ("bash", {"command": f"touch .git/hooks/hook{number}"}, "error", "hooks"),
        ("read", {"path": ".env"}, "refused", ".env"),
        ("bash", {"command": f"mkdir made{number} && rmdir -v made{number}"}, "ok", f"made{number}"),
        ("read", {"path": "notes.txt"}, "ok", f"final {number}"),
    ]


def test_many_mixed_steps_leave_only_their_history(place):
    place.write("server.py", SERVER)
    place.write(".env", "TOKEN=none\n")
    port = unused_port()
    length = len(cycle(0, port))
    cycles = max(-(-STEPS // length), 10)
    steps = [step for number in range(cycles) for step in cycle(number, port)]
    with Accountant([step[:2] for step in steps], audits=(5 * length, len(steps))) as model:
        done = model.converse(place, "--deny=read:.env", "--deny=bash:git push")

    for (_, arguments, status, says), result in zip(steps, events(done, "tool_result"), strict=True):
        assert result["status"] == status and says in result["output"], (arguments, result)
    (*early, history_before), (*late, history) = model.samples
    print(f"{len(steps)} steps, history {history_before} -> {history} bytes", *early, *late, sep="\n")
    allowances = SLACK + HISTORY_COST * (history - history_before), SLACK
    for before, after, allowance in zip(early, late, allowances, strict=True):
        assert after.pop("memory") - before.pop("memory") < allowance
        assert after == before and before["processes"]


class Saboteur(Witness):
    """At some steps it kills one of the worker's processes, and at others it cuts its own connection."""

    def __init__(self, calls, kills, cuts, chance):
        super().__init__(calls)
        self.kills, self.cuts, self.chance = kills, set(cuts), chance
        self.seen = set()

    def answer(self, connection, step, reply):
        self.seen.update(self.workers())
        if step in self.cuts:
            self.cuts.remove(step)
            connection.sendall(reply[: self.chance.choice([0, self.chance.randrange(len(reply) // 2)])])
            if self.chance.random() < 0.5:  # A reset, in place of an orderly end.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionAbortedError
        if step not in self.kills:
            connection.sendall(reply)
        elif self.chance.random() < 0.3:
            self.kill_one(step)
            connection.sendall(reply)
        else:
            connection.sendall(reply)
            time.sleep(self.chance.uniform(0, 0.01))
            self.kill_one(step)

    def kill_one(self, step):
        self.seen.update(workers := self.workers())
        victim = int(self.chance.random() * len(workers))
        print(f"step {step}: killing process {victim} of {len(workers)}")
        with suppress(psutil.NoSuchProcess):
            workers[victim].kill()


@pytest.mark.slow
def test_a_kill_costs_at_most_a_step_and_a_cut_a_retry(place):
    chance, count = random.Random(SEED), 60
    faults = chance.sample(range(2, count - 2, 4), 14)
    kills, cuts = faults[:10], faults[10:]
    calls = [("bash", {"command": f"echo {n} >>begun && sleep 0.005 && echo ended {n}"}) for n in range(count)]
    with Saboteur(calls, kills, cuts, chance) as model:
        done = model.converse(place)

    results = events(done, "tool_result")
    assert len(results) == count and events(done)[-1]["type"] == "done"
    lost = {n for n, result in enumerate(results) if result["status"] != "ok"}
    assert all(result["output"].startswith(f"ended {n}\n") for n, result in enumerate(results) if n not in lost)
    print(*(f"step {n} lost: {results[n]['output']!r}" for n in sorted(lost)), sep="\n")
    # A kill that comes as one step ends is felt by the next.
    blamed = [n if n in kills else n - 1 for n in lost]
    assert set(blamed) <= set(kills) and len(set(blamed)) == len(lost)
    assert len(events(done, "retry")) == len(cuts)
    begun = [int(line) for line in (place.project / "begun").read_text().split()]
    assert begun == sorted(set(begun)), "a command ran twice"

    deadline = time.monotonic() + 30
    while left := [process for process in model.seen if holdings([process])["memory"]]:
        assert time.monotonic() < deadline, left
        time.sleep(0.05)
