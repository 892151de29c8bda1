"""Unix sockets: commands reach those that commands made, and those that the settings let in. None of the host's."""

import errno
import os
import socket
import stat
from collections.abc import Callable
from functools import partial

from moh.policy.access import Use
from moh.policy.fence import Zone
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.lookup import Lookup, at, self_path
from moh.worker.broker.files.umask import with_umask
from moh.worker.broker.inspections import Inspections
from moh.worker.broker.network.sockets import WeakSocketSet
from moh.worker.broker.syscall import Denied, Syscall, failure
from moh.worker.confine import kernel
from moh.worker.protocol.plan import Plan
from moh.worker.record.recorder import How


def _path(raw: bytes) -> str:
    """Empty for an abstract name."""
    return os.fsdecode(raw[2:].partition(b"\0")[0])


class UnixSockets:
    def __init__(self, plan: Plan, lookup: Lookup, guard: FileGuard, inspections: Inspections) -> None:
        self._plan, self._lookup, self._guard, self._inspections = plan, lookup, guard, inspections
        self._abstract: dict[tuple[int, bytes], int] = {}  # Inodes. Each type of socket has its own set of names.
        self._living = WeakSocketSet()  # Once one has closed, the host can take its name.
        # Held open, so that no later socket of the host's gets the same inode number.
        self._files: dict[tuple[int, int], int] = {}

    def bind(self, call: Syscall, sock: socket.socket, raw: bytes) -> None:
        if not (path := _path(raw)):
            kernel.bind(sock.fileno(), raw)
            self._abstract[key := (sock.type, raw[:2] + sock.getsockname())] = self._living.add(sock)
            self._inspections.made(call, key)
            return
        with self._lookup.entry(call, kernel.AT_FDCWD, path) as target:
            if target.stat:
                raise failure(errno.EADDRINUSE)
            self._guard.require(call, Use.WRITE, target)
            if path[0] != "/":
                os.chdir(f"/proc/{call.pid}/cwd")
            # The name is bound as it was given, since getsockname tells it. It must lead to the checked place.
            with self._guard.recording.changing(call, target, How.REPLACE):
                if os.path.realpath(path) == target.path:
                    with_umask(call, kernel.bind, sock.fileno(), raw)
                else:
                    with_umask(call, sock.bind, f"{self_path(target.folder)}/{target.name}")
        self._guard.shared.named(target.path)
        for inode, fd in list(self._files.items()):
            if not os.fstat(fd).st_nlink:
                os.close(self._files.pop(inode))
        made = at(target.path)
        if made.stat and made.fd is not None:
            self._files[made.stat.st_dev, made.stat.st_ino] = made.fd
            self._inspections.made(call, (made.stat.st_dev, made.stat.st_ino))

    def connector(self, call: Syscall, sock: socket.socket, raw: bytes, *, is_private: bool) -> Callable[[], None]:
        """Checks now, and returns the connecting, which may block."""
        if not (path := _path(raw)):
            if self._abstract.get((sock.type, raw), -1) in self._living:
                self._inspections.require_own(call, (sock.type, raw), f"the socket @{os.fsdecode(raw[3:])}")
            elif not is_private or self._inspections.of(call):
                raise failure(errno.ECONNREFUSED)
            return partial(kernel.connect, sock.fileno(), raw)
        with self._lookup.target(call, self._lookup.absolute(call, kernel.AT_FDCWD, path), follow=True) as target:
            handle = target.handle
            assert target.stat
            if target.kind != stat.S_IFSOCK:
                raise failure(errno.ECONNREFUSED)
            private = is_private and self._plan.fenced and self._plan.fence.zone(target.path) is Zone.SCRATCH
            ours = (target.stat.st_dev, target.stat.st_ino) in self._files
            if not (ours or private or target.path in self._plan.sockets):
                if "/nscd/" in target.path or "/systemd/" in target.path:  # glibc tries these, and does without.
                    raise failure(errno.EACCES)
                raise Denied(
                    f"connecting to the host's socket {target.path}", "add it to sandbox.sockets in the settings"
                )
            self._inspections.require_own(call, (target.stat.st_dev, target.stat.st_ino), f"the socket {target.path}")
            pinned = os.open(handle, os.O_PATH)

        def connect() -> None:
            try:
                kernel.connect(sock.fileno(), raw[:2] + self_path(pinned).encode())
            finally:
                os.close(pinned)

        return connect
