"""Timing a program, and making several take turns."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

from scripts.benchmarks import projects
from tests.machine import refuse
from tests.support import MOH, Place, events

MECHANISMS = {"with namespaces": True, "without namespaces": False}
_PATIENCE = 300


def now():
    return 1000 * time.perf_counter()


def milliseconds(work):
    began = now()
    work()
    return now() - began


class Run(NamedTuple):
    began: float
    ms: float
    stdout: str
    largest_mb: float | None


def run(place, *argv, says="", namespaces=True, weigh=False):
    """Runs a program in the project. It must succeed, and print what it `says`."""
    with ExitStack() as stack:
        out, errors, peak = (stack.enter_context(tempfile.NamedTemporaryFile("r")) for _ in range(3))
        # A child's peak memory starts at its parent's, so a small parent is put between.
        argv = ["time", "-f%M", "-o", peak.name] * weigh + [*map(str, argv)]

        def start():
            if not namespaces:
                refuse("docker")
            # The scheduler shares time out by session, and sandboxed commands have their own.
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors, "start_new_session": True}
            return now(), subprocess.Popen(argv, cwd=place.project, env=place.env, **options)

        # A seccomp filter binds only the thread that loads it, and is in place before the clock starts.
        began, process = stack.enter_context(ThreadPoolExecutor(1)).submit(start).result()
        stack.callback(os.close, ended := os.pidfd_open(process.pid))
        try:
            select.select([ended], [], [], _PATIENCE)  # Popen's own timeout polls, which would blur the time.
            ms = now() - began
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        stdout = Path(out.name).read_text()
        assert process.wait() == 0 and says in stdout, (argv, stdout[-1000:], Path(errors.name).read_text()[-1000:])
        return Run(began, ms, stdout, int(peak.read()) / 1024 if weigh else None)


def replay(place, replies, *flags, **options):
    place.record(*replies)
    return run(place, MOH, "run", "--max-iterations", len(replies) + 1, *flags, "go", **options)


def medians(samples):
    """Of numbers, or of each key of dicts."""
    if isinstance(samples[0], dict):
        return {key: median(sample[key] for sample in samples) for key in samples[0]}
    return median(samples)


class Bench:
    def __init__(self, folder, quick):
        self._folder, self.quick = folder, quick

    def size(self, full, quick):
        return quick if self.quick else full

    def place(self):
        return Place(Path(tempfile.mkdtemp(dir=self._folder)))

    @cached_property
    def large(self):
        """A project of many files, which the groups share."""
        return projects.plant(self.place(), self.size(100_000, 2_000))

    def in_turns(self, contenders, rounds, *, warm_up=True):
        """The median of what each function returns. Taking turns, all meet the same load and the same caches."""
        samples = defaultdict(list)
        for _ in range(warm_up + self.size(rounds, 1)):
            for name, contender in contenders.items():
                samples[name].append(contender())
        return {name: medians(taken[warm_up:]) for name, taken in samples.items()}

    def require_both_mechanisms(self):
        for namespaces, expected in ((True, "namespaces"), (False, "landlock")):
            (start,) = events(replay(self.place(), [], namespaces=namespaces), "session_start")
            if (found := start["sandbox"]["mechanism"]) != expected:
                raise SystemExit(f"bench: the sandbox should use {expected} here, and uses {found}. Run `moh doctor`.")
