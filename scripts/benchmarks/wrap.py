"""`moh wrap` on a pseudo-terminal: what its relay adds to a key's echo."""

import os
import select
from contextlib import closing
from functools import partial
from statistics import median, quantiles
from string import ascii_lowercase

from scripts.benchmarks.harness import milliseconds
from scripts.benchmarks.report import Row, adds_under
from tests.supervisor.clients.interface.terminal import Terminal

ECHO = ["sh", "-c", "stty raw -echo; echo ready.; exec cat"]
KEY = {"ANTHROPIC_API_KEY": "sk-ant-Zq81mPw04LxT7vBn52Ks"}  # So that the output is searched for one.


def _echo(terminal, letter):
    terminal.send(letter)
    assert select.select([terminal.master], [], [], 60)[0], f"no echo of {letter}"
    assert os.read(terminal.master, 64) == letter.encode()


def _keys(place, argv):
    with closing(Terminal(place, argv, env=KEY)) as terminal:
        terminal.see("ready.")
        ms = []
        for letter in ascii_lowercase * 4:
            terminal.idle(0.01)
            ms.append(milliseconds(partial(_echo, terminal, letter)))
    return {"median": median(ms), "95th percentile": quantiles(ms, n=20)[-1]}


def measure(bench):
    place = bench.place()
    commands = {"wrapped": place.argv("wrap", "--", *ECHO), "bare": ECHO}
    ms = bench.in_turns({name: partial(_keys, place, argv) for name, argv in commands.items()}, 3, warm_up=False)
    for name, figure in ms["wrapped"].items():
        yield Row(f"a key's echo in `moh wrap`: {name}", figure, "no sandbox", ms["bare"][name], adds_under(2))
