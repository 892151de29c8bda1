"""Handing a reader other content than the file's own: a stand-in's, or a masked copy.

GNU cp, mv and install skip a file if its descriptor has another inode than its name had. So they get the descriptor
under a number at which the filter pauses `fstat`, and are told the file's own inode. No guarantee rests on that.
"""

import os
import re
import resource
import stat
import struct
from contextlib import suppress

from moh.worker.broker.files.lookup import Resolved, reopen, self_path
from moh.worker.broker.syscall import Disposition, Handler, Result, Syscall
from moh.worker.confine import kernel
from moh.worker.confine.seccomp import SUBSTITUTE_FD

_COMPARE_INODES = ("cp", "mv", "install", "coreutils")
_NAME = re.compile(r"/memfd:substitute (\d+) (\d+) \(deleted\)")


def give(call: Syscall, file: Resolved, content: bytes, flags: int) -> Result:
    assert file.stat
    with open(os.memfd_create(f"substitute {file.stat.st_dev} {file.stat.st_ino}"), "wb", buffering=0) as copy:
        copy.write(content)
        os.utime(copy.fileno(), ns=(file.stat.st_atime_ns, file.stat.st_mtime_ns))
        os.fchmod(copy.fileno(), file.stat.st_mode & 0o777 | stat.S_IRUSR)  # git gives a new config this mode.
        if not _takes_the_number(call):
            return call.give(reopen(self_path(copy.fileno()), os.O_RDONLY), flags)
        with open(self_path(copy.fileno()), "rb") as reader:
            call.replace(SUBSTITUTE_FD, reader.fileno(), flags)
    return SUBSTITUTE_FD


def _takes_the_number(call: Syscall) -> bool:
    """Any other program gets the lowest number that is free, as POSIX says."""
    if os.path.basename(os.readlink(f"/proc/{call.pid}/exe")) not in _COMPARE_INODES:
        return False
    limit = resource.prlimit(call.pid, resource.RLIMIT_NOFILE)[0]
    return limit > SUBSTITUTE_FD and not os.path.lexists(_link(call))


def _link(call: Syscall) -> str:
    return f"/proc/{call.pid}/fd/{SUBSTITUTE_FD}"


class Substitutes:
    def handlers(self) -> dict[str, Handler]:
        return {
            "fstat": lambda call, _fd, address, *_: _fstat(call, address),
            "newfstatat": lambda call, _fd, path, address, *_: (
                Disposition.CONTINUE if path and call.text(path) else _fstat(call, address)
            ),
        }


def _fstat(call: Syscall, address: int) -> Result:
    with suppress(FileNotFoundError):
        if found := _NAME.fullmatch(os.readlink(_link(call))):
            device_and_inode = struct.pack("2Q", *map(int, found.groups()))
            call.write((address, device_and_inode + kernel.raw_stat(_link(call))[len(device_and_inode) :]))
            return 0
    return Disposition.CONTINUE
