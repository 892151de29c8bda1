"""Finding out whether the jail still has a socket that the broker keeps a copy of. Closing one is not paused."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress

from moh.worker.broker.syscall import Syscall, signed
from moh.worker.process.processes import JailProcesses, living_thread


class Copy:
    def __init__(self, sock: socket.socket, call: Syscall, fd: int) -> None:
        self.sock = sock
        self.seen_at(call, fd)

    def seen_at(self, call: Syscall, fd: int) -> None:
        """Notes the descriptor under which the jail was last seen to have it."""
        self.holder = f"/proc/{call.pid}/fd/{signed(fd)}"


class Holders:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._processes = JailProcesses()

    def closed(self, copies: Mapping[int, Copy]) -> list[int]:
        """Takes copies by inode, and returns the inodes that no process of the jail has."""
        lost = [inode for inode, copy in copies.items() if _name_at(copy.holder) != f"socket:[{inode}]"]
        for _ in range(2):  # A daemon may fork and exit during one search.
            if not lost:
                break
            sockets = dict(self._sockets_in_jail())
            for inode in lost:
                copies[inode].holder = sockets.get(f"socket:[{inode}]", "")
            lost = [inode for inode in lost if not copies[inode].holder]
            # They may be on their way through a Unix socket.
            if lost and any(map(_has_descriptors_coming, sockets.values())):
                return []
        return lost

    def _sockets_in_jail(self) -> Iterator[tuple[str, str]]:
        for process in map(living_thread, self._processes.snapshot().below(os.getpid())):
            with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
                for entry in entries:
                    if (name := _name_at(entry.path)).startswith("socket:"):
                        yield name, entry.path


def _name_at(descriptor: str) -> str:
    with suppress(OSError):
        return os.readlink(descriptor)
    return ""


def _has_descriptors_coming(descriptor: str) -> bool:
    with suppress(OSError), open(descriptor.replace("/fd/", "/fdinfo/")) as info:
        return any(line.startswith("scm_fds:") and int(line.split()[1]) for line in info)
    return False
