"""A conversation's fence, plan and scratch folder, with its first jail already being built.

This needs no event loop, so a command can make it first, and load the engine while the worker is busy.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from moh.policy.rules import Rule
from moh.policy.verdicts import Level
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox import plans
from moh.supervisor.sandbox.fence import extended, fence_for
from moh.supervisor.sandbox.git import Repository, tips
from moh.supervisor.sandbox.project_lock import ProjectLock
from moh.supervisor.sandbox.read_rules import Opened, opened_by_rules
from moh.supervisor.sandbox.scratch import locked_scratch, unlock_scratch
from moh.supervisor.sandbox.secret_watch import SecretWatch
from moh.supervisor.sandbox.secrets import Secrets
from moh.supervisor.settings.identity import HeldFolder
from moh.supervisor.settings.values import Settings
from moh.worker.launcher import WorkerProcess
from moh.worker.protocol.frames import BadFrame, frame
from moh.worker.protocol.plan import Plan


def _cause(error: OSError | UnicodeError) -> str:
    if isinstance(error, UnicodeEncodeError) and os.path.isabs(error.object):
        return f"the name {os.fsencode(error.object).decode(errors='replace')} is not UTF-8. Rename it."
    return str(error)


class SandboxSetup:
    def __init__(self, settings: Settings, worker: WorkerProcess | None = None) -> None:
        """`worker` is one that was started early, and has no plan yet."""
        self.settings = settings
        self.secrets = Secrets(settings)
        self._settings_reads = frozenset(rule for rule in settings.rules if rule.tool == "read")
        self._added_reads: tuple[Rule, ...] = ()
        self._opened = Opened([], [])  # By those rules.
        self.folder = HeldFolder(settings.project)
        self._repository = Repository(settings.project)
        self.project_lock = ProjectLock(settings.folders.state, settings.project)  # Until the last jail has ended.
        # The last worker to end removes the folder, once this lock is gone: also if moh is killed.
        scratch, self._scratch_lock = locked_scratch()
        self.fence = fence_for(settings, scratch, self._repository)
        try:
            self._fenced = replace(
                plans.fenced_plan(settings, self.fence, self.secrets.vault, self.secrets.notices),
                tips=tips(self.fence.git_dirs),
            )
            self.secret_watch = SecretWatch(settings, self.fence)
            if settings.level is not Level.YOLO:
                self._fenced = replace(self._fenced, secret_files=self.secret_watch.guess())
            self.first_plan = self.plan(fenced=settings.level is not Level.YOLO)
            order = frame(self.first_plan)
        except (OSError, UnicodeError, Failure) as error:
            os.rmdir(scratch)
            unlock_scratch(scratch, self._scratch_lock)
            self.project_lock.close()
            raise (
                error if isinstance(error, Failure) else Failure(f"cannot plan the sandbox: {_cause(error)}")
            ) from None
        self.first_worker = worker or WorkerProcess()
        with suppress(ConnectionError), open(self.first_worker.control, "wb", closefd=False) as control:
            control.write(order)

    def plan(self, *, fenced: bool = True) -> Plan:
        if fenced:
            return self.secrets.added_to(plans.with_opened(self._fenced, self._opened))
        return self.secrets.added_to(replace(plans.unfenced(self._fenced, self.settings), secret_files=()))

    @property
    def secret_files(self) -> tuple[bytes, ...]:
        return self._fenced.secret_files

    def by_rule(self, *, fenced: bool) -> tuple[str, ...]:
        return (plans.with_opened(self._fenced, self._opened) if fenced else self._fenced).by_rule

    def hides_more_than(self, plan: Plan) -> bool:
        """Whether reads pause, and what a search leaves out, is settled when a jail is built."""
        secret_files = self.secret_files if plan.fenced else ()
        return not {*secret_files, *self._fenced.masked} <= {*plan.secret_files, *plan.masked}

    def follow_rules(self, rules: Iterable[Rule]) -> None:
        """Opens to commands what the `read` rules name that the person has added to the conversation."""
        added = tuple(rule for rule in rules if rule.tool == "read" and rule not in self._settings_reads)
        if added != self._added_reads:
            self._added_reads = added
            self._opened = opened_by_rules(replace(self.settings, rules=added), self.fence, [])

    def find_secret_files(self) -> None:
        secret_files = self.secret_watch.find()
        masked = tuple(dict.fromkeys([*self._fenced.masked, *self.secret_watch.masked]))
        self._fenced = replace(self._fenced, secret_files=secret_files, masked=masked)

    def refresh(self) -> None:
        """Adds any new git config, hook or submodule to the fence's protected paths."""
        if not self._repository.has_changed():
            return
        try:
            found = Repository(self.fence.project)
            plan = replace(self._fenced, fence=extended(self.fence, found))
            frame(plan)  # It fails on a name that is not UTF-8.
        except (OSError, UnicodeError, BadFrame) as error:
            raise Failure(f"cannot protect what git now obeys: {error}. Check its hooks and submodules.") from None
        self._repository, self._fenced, self.fence = found, plan, plan.fence

    @contextmanager
    def abandoned_on_failure(self) -> Iterator[None]:
        """For what may fail before an engine takes it over. The worker ends when its socket closes."""
        try:
            yield
        except Failure:
            self.release()
            os.close(self.first_worker.control)
            os.close(self.first_worker.errors)
            os.waitpid(self.first_worker.pid, 0)  # Until then it writes in moh's own folders.
            self.project_lock.close()
            raise

    def release(self) -> None:
        self.folder.close()
        self.secret_watch.close()
        unlock_scratch(self.fence.private_tmp, self._scratch_lock)
