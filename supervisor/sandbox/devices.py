"""The device files that `sandbox.devices` lets in. None gives raw access to a disk, memory or a terminal."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator

from moh.supervisor.sandbox.toolchains import ReadablePaths, names_in

# By the kernel's list of device numbers, for a machine with no /sys: terminals, SCSI, raw disks and processors.
_BARRED_MAJORS = {2, 3, 4, 5, 7, 21, *range(128, 144), 162, 202, 203}
# mem, kmem, port, kmsg and oldmem; nvram, snapshot, and the controls of the device mapper and of loop devices.
_BARRED_NUMBERS = {*((1, minor) for minor in (1, 2, 4, 11, 12)), *((10, minor) for minor in (144, 231, 236, 237))}
_BARRED_SUBSYSTEMS = {"tty", "vc", "input", "bsg", "nvme", "nvme-generic", "mtd", "ubi", "dax"}


def may_be_let_in(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
    if not stat.S_ISCHR(status.st_mode) or major in _BARRED_MAJORS or (major, minor) in _BARRED_NUMBERS:
        return False
    return os.path.basename(os.path.realpath(f"/sys/dev/char/{major}:{minor}/subsystem")) not in _BARRED_SUBSYSTEMS


def _files_at(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    for name in sorted(names_in(path)):
        if not (os.path.islink(below := f"{path}/{name}") and os.path.isdir(below)):
            yield from _files_at(below)


def devices(patterns: Iterable[str], reach: ReadablePaths, notices: list[str]) -> tuple[str, ...]:
    """Resolved. Adds to `notices` what was left out."""
    paths = [path for pattern in patterns for match in sorted(glob.glob(pattern)) for path in _files_at(match)]
    if barred := [path for path in paths if not may_be_let_in(path)]:
        notices.append(
            f"sandbox.devices leaves out {', '.join(barred[:5])}{' and more' if barred[5:] else ''}: "
            "it takes only character devices, and no terminal, disk or memory."
        )
    return tuple(dict.fromkeys(real for path in paths if path not in barred and (real := reach.resolve(path))))
