"""Starting and ending the jail's processes, and telling which runner each belongs to.

A runner adopts every orphan below it, so no process can get out from under its runner.
/proc/PID/stat is parsed here rather than by psutil, since paused calls and every step's end wait for it.
"""

import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, pairwise

from msgspec import Struct

_CROWD = 32 * (os.cpu_count() or 1)
_PAGE = os.sysconf("SC_PAGE_SIZE")


def fork(work: Callable[[], None]) -> int:
    """Runs work in a child process, which never returns into its parent's code."""
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def close_all_but(*kept: int | None) -> None:
    """The three standard streams stay too."""
    low = 3
    for fd in (*sorted(fd for fd in kept if fd is not None), os.sysconf("SC_OPEN_MAX")):
        os.closerange(low, fd)
        low = fd + 1


class ProcessInfo(Struct, frozen=True):
    pid: int
    alive: bool
    runnable: bool  # Whether this thread wants a core.
    parent: int
    group: int
    terminal: int
    ticks: int  # Of CPU time, with that of the children it has reaped.
    threads: int
    started: int
    resident: int  # Bytes.


def inspect(pid: int) -> ProcessInfo | None:
    try:
        fd = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(fd, 1024).rpartition(b") ")[2].split()
        finally:
            os.close(fd)
    except OSError:
        return None
    threads = int(fields[17])
    alive = fields[0] not in b"ZX" or threads > 1
    ticks = sum(map(int, fields[11:15]))
    parent, group, terminal, started = int(fields[1]), int(fields[2]), int(fields[4]), int(fields[19])
    runnable, resident = fields[0] == b"R", int(fields[21]) * _PAGE
    return ProcessInfo(pid, alive, runnable, parent, group, terminal, ticks, threads, started, resident)


def living_thread(process: ProcessInfo) -> ProcessInfo:
    """Once a process's first thread has ended, /proc shows its memory and descriptors only under another."""
    if process.resident or process.threads == 1:
        return process
    return next((thread for thread in _threads(process.pid) if thread.resident), process)


def _threads(pid: int) -> Iterator[ProcessInfo]:
    with suppress(OSError):
        yield from filter(None, map(inspect, map(int, os.listdir(f"/proc/{pid}/task"))))


def ancestry(pid: int) -> Iterator[ProcessInfo]:
    """The process, its parent, and so on."""
    while pid and (process := inspect(pid)):
        yield process
        pid = process.parent


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


class ProcessTree:
    def __init__(self, pids: set[int]) -> None:
        self._children: defaultdict[int, list[ProcessInfo]] = defaultdict(list)
        for process in filter(None, map(inspect, pids)):
            self._children[process.parent].append(process)

    def below(self, pid: int, sparing: int | None = None) -> list[ProcessInfo]:
        """Descendants, parents first."""
        found = [child for child in self._children[pid] if child.pid != sparing]
        for process in found:
            found += self._children[process.pid]
        return found

    def older_than(self, started: int) -> set[int]:
        return {child.pid for children in self._children.values() for child in children if child.started < started}


class JailProcesses:
    """Takes snapshots that skip the processes older than this one, since those cannot be the jail's."""

    def __init__(self) -> None:
        self._started = next(ancestry(os.getpid())).started
        self._older: set[int] = set()

    def snapshot(self) -> ProcessTree:
        pids = all_pids()
        self._older &= pids
        snapshot = ProcessTree(pids - self._older)
        self._older |= snapshot.older_than(self._started)
        return snapshot


def end(choose: Callable[[ProcessTree], list[ProcessInfo]]) -> None:
    """Kills until none is left. Whole groups go first, which outruns a fork bomb."""
    own_group = os.getpgrp()
    while living := [process for process in choose(ProcessTree(all_pids())) if process.alive]:
        groups = {-process.group for process in living if process.group not in (0, own_group)}
        for target in (*groups, *(process.pid for process in living)):
            with suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)
        os.sched_yield()
    reap()


def reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def signals_stay_inside() -> bool:
    """For the broker as it starts: whether `kill(-1)` reaches the jail alone, by its PID namespace or by Landlock."""
    if os.getpid() == 1:
        return True
    reaper = os.getppid()
    try:
        os.kill(reaper, 0)
    except PermissionError:  # Were the reaper gone, the parent could be another user's, and this would prove nothing.
        return os.getsid(reaper) == os.getsid(0) and os.stat(f"/proc/{reaper}").st_uid == os.geteuid()
    return False


def _signal_all(number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(-1, number)


def tasks() -> tuple[int, int]:
    """How many threads the machine has that want to run, and how many in all."""
    with open("/proc/loadavg", "rb") as load:
        runnable, _, total = load.read().split()[3].partition(b"/")
    return int(runnable), int(total)


def _runnable_inside() -> Iterator[ProcessInfo]:
    """The jail's threads that want to run. Where signals stay inside, its processes are those that a signal reaches."""
    with os.scandir("/proc") as entries:
        for pid in (int(entry.name) for entry in entries if entry.name.isdigit()):
            with suppress(OSError):
                os.kill(pid, 0)
                yield from (thread for thread in _threads(pid) if thread.runnable)


def _is_crowded() -> bool:
    """The machine's count is quick to get. The jail's stops at a crowd, since a storm leaves little time to count."""
    return tasks()[0] > _CROWD and any(islice(_runnable_inside(), _CROWD, None))


@contextmanager
def frozen_if_crowded(can_signal_all: bool) -> Iterator[None]:
    """A storm of busy processes would starve the snapshot that is to end it, so one call first stops them all.

    `can_signal_all` is what `signals_stay_inside` said.
    """
    crowded = can_signal_all and _is_crowded()
    if crowded:
        _signal_all(signal.SIGSTOP)
    try:
        yield
    finally:
        if crowded:
            _signal_all(signal.SIGCONT)


def end_all(can_signal_all: bool = False) -> None:
    """Ends every descendant of this process, which must be their subreaper."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        if can_signal_all:
            _signal_all(signal.SIGKILL)
        else:
            end(lambda snapshot: snapshot.below(os.getpid()))
        while True:
            os.wait()


class Runners:
    def __init__(self, spawner: int, badge: int) -> None:
        """`badge` is a socket that the spawner and the runners keep under this number, and that closes on execve."""
        self.spawner = spawner
        self._badge, self._badge_name = badge, os.readlink(f"/proc/self/fd/{badge}")
        self.finder = 0  # The spawner's one child that is no runner.

    def _is_runner(self, process: ProcessInfo) -> bool:
        return process.parent == self.spawner and process.pid != self.finder

    def of(self, pid: int) -> int | None:
        return next((process.pid for process in ancestry(pid) if self._is_runner(process)), None)

    def is_runner_code(self, pid: int) -> bool:
        """Whether this is a runner, or its child before execve. No command has held the badge, or can get it."""
        try:
            return os.readlink(f"/proc/{pid}/fd/{self._badge}") == self._badge_name
        except OSError:
            return False

    def command_of(self, pid: int) -> tuple[int, int] | None:
        """The pid and start time of the shell that this process runs under. Each command has a new one."""
        shells = (child for child, parent in pairwise(ancestry(pid)) if self._is_runner(parent))
        return next(((shell.pid, shell.started) for shell in shells), None)

    def is_command(self, pid: int) -> bool:
        """Whether a runner started this process or thread, directly or not."""
        return self.command_of(pid) is not None
