"""The watchdog: ends the runner that takes the jail past its memory, process or scratch limit.

It samples, so a command can overshoot until the next look. Resource limits stand further out, as a backstop.
"""

import os
import resource
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from moh.policy.fence import within
from moh.worker.confine import kernel
from moh.worker.process import processes
from moh.worker.process.processes import JailProcesses, ProcessInfo
from moh.worker.process.trees import tree
from moh.worker.protocol.control import Exceeded
from moh.worker.protocol.plan import Limits, default_memory_mb

PERIOD = 0.1
_MB = 1 << 20


def fitted(limits: Limits) -> Limits:
    """The memory limit defaults to most of what this machine has."""
    return replace(limits, memory_mb=limits.memory_mb or default_memory_mb())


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
        self._processes = JailProcesses()
        self._ticks: dict[int, int] = {}
        self._scratch_used, self._next_measure = 0, 0.0

    def look(self, runners: Iterable[int]) -> Exceeded | None:
        snapshot = self._processes.snapshot()
        trees = {runner: snapshot.below(runner) for runner in runners}
        if not trees:
            return None
        everyone = [process for members in trees.values() for process in members]
        settled = [process for process in everyone if process.pid in self._ticks]  # Most commands are gone by now.
        before, self._ticks = self._ticks, {process.pid: process.ticks for process in everyone}

        def worst(limit: str, value: int, cost: Callable[[ProcessInfo], int]) -> Exceeded:
            return Exceeded(max(trees, key=lambda runner: sum(map(cost, trees[runner]))), limit, value)

        if sum(process.threads for process in everyone) > self._limits.processes:
            return worst("processes", self._limits.processes, lambda process: process.threads)
        memory = self._limits.memory_mb or 0
        if sum(process.resident for process in everyone) > memory * _MB:
            shares = {process.pid: _share_of_memory(process.pid) for process in everyone}
            if sum(shares.values()) > memory * _MB:
                return worst("memoryMb", memory, lambda process: shares[process.pid])
        if settled and (passed := self._scratch_limit_passed(settled)):
            return worst("scratchMb", passed, lambda p: p.ticks - before.get(p.pid, 0))
        return None

    def _scratch_limit_passed(self, holders: list[ProcessInfo]) -> int | None:
        """The setting, or half of the room on the temporary folder's disk, which holds only for what lies there.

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
        if used > self._limits.scratch_mb * _MB:
            return self._limits.scratch_mb
        on_disk = sum(size for (device, _), size in sizes.items() if device == self._disk)
        return self._disk_mb if on_disk > self._disk_mb * _MB else None

    def settle(self) -> None:
        """After a runner was ended: what it wrote in its last moments is not held against the next."""
        self._next_measure = 0
        self._scratch_limit_passed([])


def _psutil() -> Any:
    """It is slow to import, and most jails never need it."""
    import psutil

    return psutil


def file_system_of(path: str) -> str:
    mounts = [mount for mount in _psutil().disk_partitions(all=True) if within(path, mount.mountpoint)]
    return str(max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype)


def _share_of_memory(pid: int) -> int:
    """Counts pages that processes share once. It is slow, and so only confirms what the resident sizes suggest."""
    try:
        return int(_psutil().Process(pid).memory_full_info().pss)
    except _psutil().Error:
        return 0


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
