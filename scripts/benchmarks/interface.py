"""The interface on a pseudo-terminal: how soon it takes keys, echoes them, and completes a path."""

import os
import select
import sys
import time
from contextlib import closing
from functools import partial
from statistics import median, quantiles

from scripts.benchmarks import projects
from scripts.benchmarks.harness import milliseconds, now, replay, run
from scripts.benchmarks.report import Row, under
from tests.supervisor.clients.interface.terminal import BACKSPACE, Terminal, ctrl
from tests.support import call, events

LETTERS = [chr(ord("а") + n) for n in range(32)]  # Cyrillic, which nothing else on the screen is.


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


def _echo(terminal, letter):
    terminal.send(letter)
    wait_for(terminal, letter)


def _start(place, *flags):
    began = now()
    with closing(Terminal(place, place.argv(*flags))) as terminal:
        wait_for(terminal, "Normal")
        _echo(terminal, LETTERS[0])
        return now() - began


def _keys(place, command):
    place.record(call("bash", command=command))
    with closing(Terminal(place, place.argv("--resume", "--allow", "bash"))) as terminal:
        wait_for(terminal, "Normal")
        terminal.say("go")
        wait_for(terminal, "▸")
        ms = []
        for _ in range(2):
            for letter in LETTERS:
                ms.append(milliseconds(partial(_echo, terminal, letter)))
                drain(terminal, 0.023)
            terminal.send(ctrl("u"))
            drain(terminal, 0.1)
        assert terminal.events("tool_call", "tool_result")[-1]["type"] == "tool_call", "the command ended too soon"
    return {"median": median(ms), "95th percentile": quantiles(ms, n=20)[-1], "worst": max(ms)}


def _completion(place):
    """Each time is from a key to a row of the menu that only this key brings."""

    def offered(keys, text):
        terminal.send(keys)
        wait_for(terminal, text)

    def later(before, key, text):
        terminal.send(ctrl("u") + before)
        drain(terminal, 0.15)
        return milliseconds(partial(offered, key, text))

    last = place.files - 1
    with closing(Terminal(place, place.argv())) as terminal:
        wait_for(terminal, "sandboxed")
        drain(terminal, 1)  # The time that it takes to write a few words.
        first = milliseconds(partial(offered, f"@file{last}", f"file{last}.py"))
        ms = []
        for number in range(last, last - 5, -1):
            # `!` is in no path, so the menu is empty until it is erased. Then every path must be looked at.
            for typed in (f"file{number}", f"spmf{number}py"):
                ms.append(later(f"@{typed}!", BACKSPACE, f"file{number}.py"))
        ms += [later(f"@{typed}!", BACKSPACE, "completes") for typed in ("", "s", "src/", "file", "toml", "sm9")]
    return {"first use": first, "later keys, median": median(ms), "later keys, worst": max(ms)}


def measure(bench):
    place, count = bench.place(), bench.size(5000, 250)
    step = {"text": "Some **Markdown** and `code`.\n\n```python\nx = 1\n```", **call("bash", command="seq 20")}
    assert len(events(replay(place, [step] * (count // 5), "--allow=bash"))) >= count

    starts = {"ready for typing": [], f"ready for typing, resuming {count:,} events": ["--resume"]}
    contenders = {what: partial(_start, place, *flags) for what, flags in starts.items()}
    ms = bench.in_turns({"bare": lambda: run(place, sys.executable, "-c", "import prompt_toolkit").ms} | contenders, 7)
    for what in starts:
        yield Row(what, ms[what], "importing prompt_toolkit", ms["bare"], under(400))

    commands = {"flood": "seq 100000000000", "silence": "sleep 600"}
    ms = bench.in_turns({name: partial(_keys, place, text) for name, text in commands.items()}, 3, warm_up=False)
    for name, figure in ms["flood"].items():
        what = f"a key's echo, {count:,} events, a flood of output: {name}"
        yield Row(what, figure, "a silent command", ms["silence"][name], under(30))

    small = projects.plant(bench.place(), 100)
    ms = bench.in_turns({"large": partial(_completion, bench.large), "small": partial(_completion, small)}, 3)
    for name, figure in ms["large"].items():
        what = f"`@` completion in {bench.large.files:,} files: {name}"
        yield Row(what, figure, "in 100 files", ms["small"][name], under(50))
