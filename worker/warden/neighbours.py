"""Calls that reach another process: signals, scheduling and limits, and System V IPC.

Commands may aim them at one another, in any lane, and at nothing else. Their targets are in registers.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from moh.worker import kernel
from moh.worker.warden import processes
from moh.worker.warden.calls import Bar, Call, Handler, Outcome, Result, failure, signed
from moh.worker.warden.processes import Lanes

_AIMED_BY_FIRST_ARGUMENT = """
    tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo
    prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr
"""
_IPC_CREAT, _IPC_EXCL = 0o1000, 0o2000


class Neighbours:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._segments, self._semaphores = _SystemV(kernel.shmget, kernel.shmrm), _SystemV(kernel.semget, kernel.semrm)

    def close(self) -> None:
        self._segments.close()
        self._semaphores.close()

    def handlers(self) -> dict[str, Handler]:
        segments, semaphores = self._segments, self._semaphores
        table: dict[str, Handler] = {
            "kill": self.kill,
            "setpriority": lambda call, which, who, *_: self._by_kind(call, signed(which), who),
            "ioprio_set": lambda call, which, who, *_: self._by_kind(call, signed(which) - 1, who),
            "fcntl": lambda call, fd, command, owner, *_: self.aim(call, abs(signed(owner))),
            "shmget": segments.get,
            "semget": semaphores.get,
        }
        table |= dict.fromkeys(("shmat", "shmctl"), segments.use)
        table |= dict.fromkeys(("semop", "semtimedop", "semctl"), semaphores.use)
        return table | dict.fromkeys(_AIMED_BY_FIRST_ARGUMENT.split(), self.aim)

    def aim(self, call: Call, pid: int, *_: int) -> Result:
        pid = signed(pid)
        if pid in (0, call.pid) or self._lanes.is_command(pid) or pid == call.process:
            return Outcome.CONTINUE
        raise failure(errno.EPERM if processes.inspect(pid) else errno.ESRCH)

    def _by_kind(self, call: Call, kind: int, who: int) -> Result:
        """A kind is 0 for a process, 1 for a group and 2 for all of a user's."""
        if kind not in (0, 1):
            raise failure(errno.EPERM)
        return self.aim(call, who)

    def kill(self, call: Call, pid: int, number: int, *_: int) -> Result:
        pid, number = signed(pid), signed(number)
        if pid == 0:  # Each command is a session of its own.
            return Outcome.CONTINUE
        if pid == -1:
            raise Bar("signalling every process", "name the processes")
        member = pid if pid > 0 else self._member_of(-pid)
        self.aim(call, member)
        if self._lanes.of(member) == self._lanes.of(call.pid):
            return Outcome.CONTINUE
        os.kill(pid, number)  # Landlock keeps each lane's signals to itself.
        return 0

    def _member_of(self, group: int) -> int:
        for pid in (group, *processes.all_pids()):
            if (process := processes.inspect(pid)) and process.group == group:
                return pid
        raise failure(errno.ESRCH)


class _SystemV:
    """With no IPC namespace, the jail's objects are made without a key, and it may use only those."""

    def __init__(self, make: Callable[[int, int, int], int], remove: Callable[[int], None]) -> None:
        self._make, self._remove = make, remove
        self._by_key: dict[int, int] = {}
        self._ids: set[int] = set()

    def get(self, call: Call, key: int, size: int, flags: int, *_: int) -> Result:
        key, flags = signed(key), signed(flags)
        if key in self._by_key:
            if flags & _IPC_CREAT and flags & _IPC_EXCL:
                raise failure(errno.EEXIST)
            return self._by_key[key]
        if key and not flags & _IPC_CREAT:
            raise failure(errno.ENOENT)
        made = self._make(0, size, flags & ~0o077)
        self._ids.add(made)
        if key:
            self._by_key[key] = made
        return made

    def use(self, call: Call, identifier: int, *_: int) -> Result:
        if signed(identifier) not in self._ids:
            raise failure(errno.EINVAL)
        return Outcome.CONTINUE

    def close(self) -> None:
        for identifier in self._ids:
            with suppress(OSError):
                self._remove(identifier)
