"""System V shared memory, semaphores and message queues, where the jail has no IPC namespace.

The jail's objects are made without a key, so the host cannot look them up, and the jail may use only those.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from moh.worker.broker.syscall import Disposition, Handler, Result, Syscall, failure, signed
from moh.worker.confine import kernel

_IPC_CREAT, _IPC_EXCL, _IPC_RMID = 0o1000, 0o2000, 0


class SystemV:
    def __init__(self) -> None:
        self._segments, self._semaphores = _Segments(kernel.shmget, kernel.shmrm), _Objects(kernel.semget, kernel.semrm)
        self._queues = _Objects(lambda key, _size, flags: kernel.msgget(key, flags), kernel.msgrm)

    def handlers(self) -> dict[str, Handler]:
        segments, semaphores, queues = self._segments, self._semaphores, self._queues
        return {
            "shmget": segments.get,
            "shmat": segments.use,
            "shmctl": segments.control,
            "semget": lambda call, key, count, flags, *_: semaphores.get(call, key, signed(count), flags),
            "semctl": lambda call, identifier, number, command, *_: semaphores.control(call, identifier, command),
            "semop": semaphores.use,
            "semtimedop": semaphores.use,
            "msgget": lambda call, key, flags, *_: queues.get(call, key, 0, flags),
            "msgctl": queues.control,
            "msgsnd": queues.use,
            "msgrcv": queues.use,
        }

    def close(self) -> None:
        self._segments.close()
        self._semaphores.close()
        self._queues.close()


class _Objects:
    def __init__(self, make: Callable[[int, int, int], int], remove: Callable[[int], None]) -> None:
        self._make, self._remove = make, remove
        self._by_key: dict[int, int] = {}
        self._sizes: dict[int, int] = {}  # By id.

    def get(self, call: Syscall, key: int, size: int, flags: int, *_: int) -> Result:
        key, flags = signed(key), signed(flags)
        if size < 0:
            raise failure(errno.EINVAL)
        if key in self._by_key:
            if flags & _IPC_CREAT and flags & _IPC_EXCL:
                raise failure(errno.EEXIST)
            if size > self._sizes[self._by_key[key]]:
                raise failure(errno.EINVAL)
            return self._by_key[key]
        if key and not flags & _IPC_CREAT:
            raise failure(errno.ENOENT)
        made = self._make(0, size, flags & ~0o077)
        self._sizes[made] = size
        if key:
            self._by_key[key] = made
        return made

    def _is_ours(self, identifier: int) -> bool:
        return identifier in self._sizes

    def use(self, call: Syscall, identifier: int, *_: int) -> Result:
        if not self._is_ours(signed(identifier)):
            raise failure(errno.EINVAL)
        return Disposition.CONTINUE

    def control(self, call: Syscall, identifier: int, command: int, *_: int) -> Result:
        """The broker does a removal itself, so as to know of it: the host may be given that id next."""
        outcome = self.use(call, identifier := signed(identifier))
        if signed(command) != _IPC_RMID:
            return outcome
        try:
            self._remove(identifier)
        finally:  # Its maker may always remove it, so a failure means that it was gone already.
            self._sizes.pop(identifier, None)
            self._by_key = {key: other for key, other in self._by_key.items() if other != identifier}
        return 0

    def close(self) -> None:
        for identifier in list(self._sizes):
            with suppress(OSError):
                self._remove(identifier)


class _Segments(_Objects):
    """A removed segment lasts, and can still be attached, until its last user has let go of it."""

    def _is_ours(self, identifier: int) -> bool:
        with suppress(OSError):
            return super()._is_ours(identifier) or kernel.shm_creator(identifier) == os.getpid()
        return False
