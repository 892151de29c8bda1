"""Renaming and linking between the mounts of the jail's view.

The view makes the project, /tmp and the private home a mount each, and the kernel moves no file between two mounts.
On the host they usually lie on one, so such a call is made there, and has the result that it would have outside.

Guarantees: the call is made on the very files that were judged, and never on one that the view has read-only.
What a command has open is not moved in this way, since it would leave that command's mount and have no path there.
"""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from moh.policy.fence import within
from moh.worker.broker.syscall import failure
from moh.worker.confine import kernel
from moh.worker.process.processes import all_pids


class Mounts:
    """Without a view of its own, the jail's mounts are the host's."""

    def on_one(self, stack: ExitStack, *files: tuple[int, str], moving: Sequence[str] = ()) -> list[int]:
        """Takes descriptors with their paths. Gives descriptors of the same files on one mount, or raises EXDEV."""
        descriptors = [fd for fd, _ in files]
        if not _share_a_mount(descriptors):
            descriptors = [self._on_host(stack, fd, path) for fd, path in files]
            if not _share_a_mount(descriptors) or any(within(held, path) for path in moving for held in _in_use()):
                raise failure(errno.EXDEV)
        return descriptors

    def _on_host(self, stack: ExitStack, fd: int, path: str) -> int:
        return fd


class ViewMounts(Mounts):
    def __init__(self, tmp: str) -> None:
        """Make it before leaving the host's mounts. `tmp` is the folder that the view has as /tmp."""
        self._root, self._tmp = os.open("/", os.O_PATH), tmp

    def _on_host(self, stack: ExitStack, fd: int, path: str) -> int:
        if os.fstatvfs(fd).f_flag & os.ST_RDONLY:
            raise failure(errno.EXDEV)
        # The project may itself lie in the host's /tmp.
        places = [self._tmp + path.removeprefix("/tmp"), path] if within(path, "/tmp") else [path]
        for place in places:
            try:
                stack.callback(os.close, twin := kernel.pin(f".{place}", os.O_NOFOLLOW, self._root))
            except OSError:
                continue
            if os.path.sameopenfile(fd, twin):
                return twin
        raise failure(errno.EXDEV)


def _share_a_mount(descriptors: list[int]) -> bool:
    return len(set(map(kernel.mount_id, descriptors))) == 1


def _in_use() -> Iterator[str]:
    """The working folders, programs and open files of the jail's other processes."""
    for pid in all_pids() - {os.getpid()}:
        with suppress(OSError):  # It has ended.
            for link in ("cwd", "exe", *(f"fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd"))):
                with suppress(OSError):
                    yield os.readlink(f"/proc/{pid}/{link}")
