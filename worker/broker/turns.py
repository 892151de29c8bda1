"""Keeping the record in step with the conversation: which turn a change belongs to, and when a step has ended."""

import errno
import os
import signal
import time
from functools import partial

from moh.worker.broker.files.recording import Recording
from moh.worker.broker.files.sought import SoughtNames
from moh.worker.broker.syscall import failure
from moh.worker.broker.threads import background
from moh.worker.broker.uplink import Uplink
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Applied, Miss
from moh.worker.protocol.plan import Plan
from moh.worker.record import undolog
from moh.worker.record.recorder import Recorder
from moh.worker.record.undolog import Header, UndoLog

_LOOK_SECONDS = 0.1


class Store:
    """The project's undo store, and `/`. Open them before entering the jail, whose view holds neither."""

    def __init__(self, plan: Plan) -> None:
        self.folder = os.open(plan.undo_store, os.O_PATH | os.O_DIRECTORY) if plan.undo_store else None
        self.host_root = os.open("/", os.O_PATH) if plan.undo_store else -1


class Turns:
    def __init__(self, plan: Plan, store: Store, uplink: Uplink, runners: Runners, sought: SoughtNames) -> None:
        self._store, self._uplink, self._sought = store, uplink, sought
        fence = plan.fence
        roots = (fence.project, *fence.git_dirs) if plan.undo_store else ()
        self._header = Header(undolog.FORMAT, plan.project_identity, roots, fence.git_dirs, plan.limits.undo_mb << 20)
        self._recorder = Recorder(self._header, store.host_root, self._open_log)
        self.recording = Recording(self._recorder, fence, runners)
        self._turn, self._has_ended = "", False
        signal.signal(signal.SIGIO, signal.SIG_IGN)  # It is sent if a file is opened while the recorder tries a lease.
        if plan.undo_store:
            background(self._keep_settling)

    def _open_log(self) -> UndoLog:
        if self._store.folder is None or not self._turn:
            raise failure(errno.EROFS)
        if (turn := undolog.open_turn(self._store.folder, self._turn)) is None:  # A job writes on after an undo.
            self._turn = f"{time.time_ns()}-{self._turn.partition('-')[2]}"
            return self._open_log()
        return UndoLog(self._turn, turn, 0, self._header)

    def _keep_settling(self) -> None:
        while self._recorder.is_recording.wait():
            time.sleep(_LOOK_SECONDS)
            self.recording.forget_callers()
            self._recorder.settle_closed_files(let_go=self._has_ended)

    def step_ended(self, runner: int, *, lingering: bool, was_command: bool) -> None:
        """A runner says so before it replies, so the list of changes reaches the supervisor ahead of the reply."""
        self.recording.forget_callers()
        if report := self._recorder.finish_step(runner, lingering=lingering):
            self._uplink.report(report)
        if was_command:
            for path in self._sought.take():
                self._uplink.blocked(runner, path, Miss.ABSENT)

    # The control loop must never wait for the recorder, so what it asks for is done by the uplink's thread.

    def begin(self, name: str) -> None:
        def switch() -> None:
            self._turn, self._has_ended = name, False

        self._uplink.when_sent(partial(self._recorder.next_turn, switch))
        self._uplink.post(Applied())

    def end(self) -> None:
        def let_go() -> None:
            self._has_ended = True
            self._recorder.settle_closed_files(let_go=True)

        self._uplink.when_sent(let_go)

    def runner_ended(self, pid: int) -> None:
        self._uplink.post_if_any(partial(self._recorder.finish_step, pid, lingering=False))

    def close(self, runners: list[int]) -> None:
        """When all the jail's processes have ended. The record comes first, as the supervisor may be stopped."""
        reports = [self._recorder.finish_step(pid, lingering=False) for pid in runners]
        self._recorder.next_turn()
        for report in filter(None, reports):
            self._uplink.report(report)
