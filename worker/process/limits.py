"""The watchdog: ends the runner that takes the jail past its memory, process or scratch limit.

It samples, so a command can overshoot until the next look. Resource limits stand further out, as a backstop.
"""

import os
import resource
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from moh.worker.confine import kernel
from moh.worker.process import processes
from moh.worker.process.processes import JailProcesses, ProcessInfo
from moh.worker.process.trees import tree
from moh.worker.protocol.control import Exceeded
from moh.worker.protocol.plan import Limits, default_memory_mb

PERIOD = 0.1
_MB = 1 << 20


def set_backstops(limits: Limits) -> None:
    for kind, value in (
        (resource.RLIMIT_FSIZE, (2 * limits.scratch_mb + 256) * _MB),
        (resource.RLIMIT_NPROC, processes.tasks()[1] + 2 * limits.processes),
        (resource.RLIMIT_CORE, 0),
    ):
        now = [limit for limit in resource.getrlimit(kind) if limit != resource.RLIM_INFINITY]
        resource.setrlimit(kind, (min([value, *now]),) * 2)


class Watchdog:
    def __init__(self, limits: Limits, scratch: Callable[[], Iterable[str]]) -> None:
        """`scratch` gives the folders that count as scratch space. The first is the jail's temporary folder."""
        self._limits, self._scratch = limits, scratch
        disk = os.statvfs(tmp := next(iter(scratch())))
        self._disk, self._disk_mb = os.stat(tmp).st_dev, max(1, disk.f_bavail * disk.f_frsize // _MB // 2)
        self._memory_mb, self._memory_devices = limits.memory_mb or default_memory_mb(), _memory_devices()
        self._processes = JailProcesses()
        self._ticks: dict[int, int] = {}
        self._scratch_used, self._next_measure = 0, 0.0

    def look(self, runners: Iterable[int]) -> Exceeded | None:
        snapshot = self._processes.snapshot()
        trees = {runner: list(map(processes.living_thread, snapshot.below(runner))) for runner in runners}
        if not trees:
            return None
        everyone = [process for members in trees.values() for process in members]
        settled = [process for process in everyone if process.pid in self._ticks]  # Most commands are gone by now.
        before, self._ticks = self._ticks, {process.pid: process.ticks for process in everyone}

        def worst(limit: str, value: int, cost: Callable[[ProcessInfo], int]) -> Exceeded:
            return Exceeded(max(trees, key=lambda runner: sum(map(cost, trees[runner]))), limit, value)

        if sum(process.threads for process in everyone) > self._limits.processes:
            return worst("processes", self._limits.processes, lambda process: process.threads)
        if sum(process.resident for process in everyone) > self._memory_mb * _MB:
            shares = {process.pid: _share_of_memory(process) for process in everyone}
            if sum(shares.values()) > self._memory_mb * _MB:
                return worst("memoryMb", self._memory_mb, lambda process: shares[process.pid])
        if settled and (passed := self._limit_passed_by_files(settled)):
            return worst(*passed, lambda p: p.ticks - before.get(p.pid, 0))
        return None

    def _limit_passed_by_files(self, holders: list[ProcessInfo]) -> tuple[str, int] | None:
        """The scratch limit holds for all. What lies in memory, or on the temporary folder's disk, has its own too.

        Only while scratch space grows, so that a command can still clean up.
        """
        if (started := time.monotonic()) < self._next_measure:
            return None
        files = [status for root in self._scratch() for status in _files_at(root)]
        files += [status for process in holders for status in _unnamed_files(process.pid)]
        sizes = {(status.st_dev, status.st_ino): status.st_blocks * 512 for status in files}
        used = sum(sizes.values())
        self._next_measure = started + 20 * (time.monotonic() - started)
        grew, self._scratch_used = used > self._scratch_used, used
        if not grew:
            return None
        in_memory = sum(size for (device, _), size in sizes.items() if device in self._memory_devices)
        on_disk = sum(size for (device, _), size in sizes.items() if device == self._disk)
        bounds = (
            ("scratchMb", self._limits.scratch_mb, used),
            ("scratchMb", self._disk_mb, on_disk),
            ("memoryMb", self._memory_mb, in_memory),
        )
        return next(((limit, value) for limit, value, size in bounds if size > value * _MB), None)

    def settle(self) -> None:
        """After a runner was ended: what it wrote in its last moments is not held against the next."""
        self._next_measure = 0
        self._limit_passed_by_files([])


def _memory_devices() -> set[int]:
    """Those of memfd_create(2) and shm_open(3), whose files take memory that is in no process's resident size."""
    with open(os.memfd_create("probe"), "rb") as file:
        devices = {os.fstat(file.fileno()).st_dev}
    with suppress(OSError):
        if (device := os.stat("/dev/shm").st_dev) != os.stat("/").st_dev:
            devices.add(device)
    return devices


def _share_of_memory(process: ProcessInfo) -> int:
    """Counts pages that processes share once. It is slow, and so only confirms what the resident sizes suggest."""
    try:
        with open(f"/proc/{process.pid}/smaps_rollup", "rb") as totals:
            return sum(int(line.split()[1]) << 10 for line in totals if line.startswith(b"Pss:"))
    except OSError:  # It has ended, or its program may be run but not read.
        return now.resident if (now := processes.inspect(process.pid)) else 0


def _files_at(root: str) -> list[os.stat_result]:
    """What is mounted below the root is no scratch: a project, a home or a toolchain that lies in the host's /tmp."""
    inside = () if os.path.islink(root) else tree(root, skip_unreadable=True, leave_out=kernel.is_mount_point)
    found = []
    for path in (root, *(entry.path for entry in inside)):
        with suppress(OSError):
            found.append(os.lstat(path))
    return found


def _unnamed_files(pid: int) -> list[os.stat_result]:
    found = []
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if stat.S_ISREG((status := entry.stat()).st_mode) and not status.st_nlink:
                    found.append(status)
    return found
