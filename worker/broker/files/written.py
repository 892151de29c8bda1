"""Telling the supervisor what commands wrote under secret names, since that is no secret from them.

A file is read as soon as no process can write to it, so that what the person fills in later does not count.
Nothing is told of a command that has read a secret file.
"""

import os
import stat
import threading
import time
from contextlib import suppress
from hashlib import sha256

from msgspec import Struct

from moh.policy.secret_files import may_be_secret
from moh.worker.broker.files.drafts import is_closed
from moh.worker.broker.files.lookup import at, reopen
from moh.worker.broker.files.secret import SecretReads
from moh.worker.broker.syscall import Syscall
from moh.worker.broker.threads import background
from moh.worker.broker.uplink import Uplink
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import MAX_SECRET_FILE, Wrote
from moh.worker.protocol.plan import Plan

_LOOK_SECONDS, _MAX_OPEN = 0.05, 256


class _File(Struct, frozen=True):
    runner: int
    path: str
    reader: int


class WrittenFiles:
    def __init__(self, plan: Plan, uplink: Uplink, runners: Runners, secret: SecretReads) -> None:
        self._plan, self._uplink, self._runners, self._secret = plan, uplink, runners, secret
        self._open: list[_File] = []
        self._has_posted = False
        self._lock = threading.Lock()

    def add(self, call: Syscall, path: str) -> None:
        """After a command opened this file for writing, or gave it this name."""
        if not (self._plan.fenced and may_be_secret(path, self._plan.fence.project)) or self._secret.covers(path):
            return
        with self._lock, suppress(OSError), at(path) as file:
            if file.kind == stat.S_IFREG and len(self._open) < _MAX_OPEN and (runner := self._runners.of(call.pid)):
                self._open.append(_File(runner, path, reopen(file.handle, os.O_RDONLY)))
                if len(self._open) == 1:
                    background(self._keep_settling)

    def _keep_settling(self) -> None:
        while self._open:
            time.sleep(_LOOK_SECONDS)
            self.settle()

    def settle(self, *, wait: bool = False) -> None:
        """With `wait`, it returns when the supervisor can read the reports."""
        with self._lock:
            self._open = [file for file in self._open if not self._settles(file)]
            has_posted, self._has_posted = self._has_posted, self._has_posted and not wait
        if wait and has_posted:
            self._uplink.when_sent((sent := threading.Event()).set)
            sent.wait()

    def _settles(self, file: _File) -> bool:
        with suppress(OSError):  # With no leases on this file system, the file will ask.
            if not self._secret.has_read_any(file.runner):
                if not is_closed(file.reader):
                    return False
                if 0 < len(content := os.pread(file.reader, MAX_SECRET_FILE + 1, 0)) <= MAX_SECRET_FILE:
                    self._uplink.post(Wrote(os.fsencode(file.path), sha256(content).hexdigest()))
                    self._has_posted = True
        os.close(file.reader)
        return True
