"""Times the interface's start and its echo of keys: `python -m tests.supervisor.interface.bench`."""

import os
import select
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.supervisor.interface.terminal import Terminal
from tests.support import Place, call, events

STARTS, KEYS, EVENTS = 15, 300, 5000


def wait_for(terminal, text):
    """Reads bytes only, since pyte would take longer than what is measured."""
    seen = b""
    while text.encode() not in seen:
        assert select.select([terminal.master], [], [], 60)[0], f"no {text!r} after {seen[-2000:]}"
        seen = seen[-100:] + os.read(terminal.master, 1 << 16)


def drain(terminal, seconds):
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select([terminal.master], [], [], left)[0]:
            os.read(terminal.master, 1 << 16)


def echo(terminal, letter):
    sent = time.perf_counter()
    terminal.send(letter)
    wait_for(terminal, letter)
    return time.perf_counter() - sent


def report(name, seconds):
    ms = sorted(1000 * each for each in seconds)
    print(f"{name:36} median {statistics.median(ms):6.1f} ms  95% {ms[len(ms) * 95 // 100]:6.1f}  worst {ms[-1]:6.1f}")


def time_start(name, place, *flags):
    typing, sandbox = [], []
    for _ in range(STARTS):
        began = time.perf_counter()
        with closing(Terminal(place, place.argv(*flags))) as terminal:
            wait_for(terminal, "Normal")
            echo(terminal, "Ж")
            typing.append(time.perf_counter() - began)
            wait_for(terminal, "/project")
            sandbox.append(time.perf_counter() - began)
    report(f"{name}: first key echoed", typing)
    report(f"{name}: sandbox up", sandbox)


def time_keys(name, terminal):
    seconds = []
    for number in range(KEYS):
        seconds.append(echo(terminal, chr(ord("а") + number % 32)))
        drain(terminal, 0.023)
        if number % 32 == 31:
            terminal.send("\x15")
            drain(terminal, 0.1)
    report(name, seconds)


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        place = Place(Path(folder))
        step = {"text": "Some **Markdown** and `code`.\n\n```python\nx = 1\n```", **call("bash", command="seq 20")}
        done = place.run([step] * (EVENTS // 5), "--allow", "bash", "--max-iterations", EVENTS)
        assert len(events(done)) >= EVENTS
        time_start("new", place)
        time_start(f"{EVENTS} events", place, "--resume")
        for command in ("sleep 600", "seq 100000000000"):
            place.record(call("bash", command=command))
            with closing(Terminal(place, place.argv("--resume", "--allow", "bash"))) as terminal:
                wait_for(terminal, "Normal")
                terminal.say("go")
                wait_for(terminal, "▸")
                time_keys(f"key, {EVENTS} events, running {command.split()[0]}", terminal)


if __name__ == "__main__":
    main()
