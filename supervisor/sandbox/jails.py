"""The jails of one conversation. They share a loopback and a scratch folder, and a dead one is replaced.

Most requests run in the main jail, which lasts. One with grants, or in isolation, gets a jail of its own.
"""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import trio
from msgspec.structs import replace

from moh.policy.fence import Fence, within
from moh.policy.rules import Rule
from moh.supervisor.conversations.events import Confinement
from moh.supervisor.errors import Failure
from moh.supervisor.gate.clearance import Clearance, Isolation
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox import plans
from moh.supervisor.sandbox.jail import Jail, JailContext, JailObserver
from moh.supervisor.sandbox.runner import Runner, start_runner
from moh.supervisor.sandbox.scratch import new_scratch
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.sandbox.undo import UndoStore, turn_name
from moh.worker.launcher import WorkerProcess
from moh.worker.protocol.control import EndTurn, Wrote
from moh.worker.protocol.plan import Guarantee, Plan
from moh.worker.protocol.steps import StepRequest

_OPEN_SECONDS = 5
_LET_GO_SECONDS = 0.5  # A broker lets go of a turn within 0.1 s of the last file's closing.
_MAX_IDLE = 4
_FRESH_SECONDS = 0.1  # A search for secret files that is this recent was made for the step at hand.
_LOOK_SECONDS = 0.05  # Between looks at the project's folder. Closing an inotify instance would add 15 ms to each run.


class Jails:
    def __init__(self, setup: SandboxSetup, conversation: str, nursery: trio.Nursery) -> None:
        self.undo_store = UndoStore(setup.settings.folders.state, setup.settings.project)
        self._conversation = conversation
        self._turn: str | None = None  # Its name in the undo store, from its first step on.
        self._last_turn: str | None = None
        self._setup, self._nursery = setup, nursery
        self._fenced = setup.first_plan.fenced
        self._all: list[Jail] = []
        self._main: dict[bool, Jail] = {}  # By whether it is fenced.
        self._idle: list[Runner] = []  # Kept ready, as starting a runner takes longer than most steps.
        self._namespaces: list[int] = []
        self._starting = trio.Lock()
        self._unready: set[Jail] = set()
        self._watching_folder = False
        self._retired: list[Jail] = []  # Former main jails, kept for their jobs.
        self._servers: list[Jail] = []
        self._searched_at = -math.inf

    @property
    def fence(self) -> Fence:
        return self._setup.fence

    def follow_rules(self, rules: Sequence[Rule]) -> None:
        """The next `refresh` replaces the main jail, if they change what commands may read."""
        self._setup.follow_rules(rules)

    async def refresh(self, *, search: bool = True) -> None:
        """Protects any new git config, hook or secret file in every jail. Raises Failure if the project has moved."""
        if await self._end_if_moved():
            raise Failure(
                f"the project's folder {self.fence.project} was moved, removed or replaced, so its commands were "
                "ended. Put it back, or start moh again in the folder that you mean."
            )
        self._setup.refresh()
        if search and (self._fenced or self._servers):
            self._setup.find_secret_files()
            self._searched_at = trio.current_time()
        for jail in self._all:
            if jail not in self._unready:
                await self._bring_up_to_date(jail)
        await self._retire_outdated()

    async def _bring_up_to_date(self, jail: Jail) -> None:
        await jail.protect(self.fence)
        await jail.guard_secrets(self._setup.secret_files)

    async def _retire_outdated(self) -> None:
        """Later steps get a new main jail. The old one lasts for as long as anything runs in it.

        An MCP server's jail is ended, and its next call starts another.
        """
        main, setup = self._main.get(self._fenced), self._setup
        if main and (setup.hides_more_than(main.plan) or main.plan.by_rule != setup.by_rule(fenced=self._fenced)):
            self._retired.append(self._main.pop(self._fenced))
        unused = [jail for jail in self._retired if jail.runners.issubset(self._idle)]
        self._retired = [jail for jail in self._retired if jail not in unused]
        self._servers = [jail for jail in self._servers if jail.alive]
        for jail in (*unused, *(each for each in self._servers if setup.hides_more_than(each.plan))):
            await jail.close()

    def _note_written(self, report: Wrote) -> None:
        with suppress(Failure):  # The file will then ask.
            self._setup.secret_watch.files.note_written(os.fsdecode(report.path), report.digest)

    async def refresh_after_step(self) -> None:
        """While nothing runs, what is newly protected can wait for the next step's `refresh`."""
        if self._is_busy or not self._setup.folder.is_in_place():
            await self.refresh(search=False)

    @property
    def _is_busy(self) -> bool:
        return any(jail.alive and jail.runners.difference(self._idle) for jail in self._all)

    async def _end_if_moved(self) -> bool:
        """The rules were read from the old folder, and a jail's view would still lead there."""
        if moved := not self._setup.folder.is_in_place():
            await self._end_all()
        return moved

    async def _end_all(self) -> None:
        for jail in self._all:
            jail.hang_up()
        for jail in self._all:
            await jail.close()

    async def _watch_folder(self) -> None:
        """Checks that the project's folder is in place, for as long as anything runs."""
        while True:
            await trio.sleep(_LOOK_SECONDS)
            if not self._is_busy:
                break
            await self._end_if_moved()
        self._watching_folder = False

    async def open(self, context: JailContext, *, warm: bool) -> Confinement:
        """With `warm`, a shell is made ready for the first command."""
        self._context = context
        self._main[self._fenced] = jail = Jail(
            self._setup.first_plan, self._setup.first_worker, context, self._note_written
        )
        self._all.append(jail)
        ready, self._namespaces = await jail.started()
        if warm:
            self._idle.append(await start_runner(jail, Step(None)))
        given = tuple(name for name in Guarantee if name not in ready.missing)
        mechanism: Literal["namespaces", "landlock"] = "namespaces" if ready.namespaces else "landlock"
        return Confinement(mechanism, ready.landlock_abi, given, tuple(sorted(ready.missing & jail.plan.waived)))

    async def set_fenced(self, fenced: bool) -> None:
        """Going back inside the fence ends all that was started outside it."""
        self._fenced = fenced
        if fenced:
            self._main.pop(False, None)
            for wider in [jail for jail in self._all if not jail.plan.fenced and jail not in self._unready]:
                await wider.close()

    async def _start(
        self, plan: Plan, started_for: Clearance[StepRequest] | None = None, observer: JailObserver | None = None
    ) -> Jail:
        """A jail with an `observer` of its own has a loopback of its own too."""
        context = replace(self._context, observer=observer) if observer else self._context
        jail = Jail(plan, WorkerProcess(), context, self._note_written, started_for)
        self._all = [*(other for other in self._all if other.alive), jail]
        self._unready.add(jail)
        try:
            _, namespaces = await jail.started(self._namespaces if plan.online and not observer else [])
        except BaseException:
            jail.hang_up()
            raise
        finally:
            self._unready.remove(jail)
        for fd in namespaces:
            os.close(fd)
        await self._bring_up_to_date(jail)  # More may have become protected while it started.
        return jail

    async def _main_jail(self) -> Jail:
        async with self._starting:
            while not ((jail := self._main.get(fenced := self._fenced)) and jail.alive):
                self._main[fenced] = await self._start(self._setup.plan(fenced=fenced))
                await self.set_fenced(self._fenced)  # The level may have changed meanwhile.
                await self._retire_outdated()
            return jail

    async def take_runner(self, clearance: Clearance[StepRequest], streams: Sequence[int] | None = None) -> Runner:
        """A runner in the jail that the clearance calls for. The caller must close it, or give it back."""
        self._context.verify(clearance)
        if isolation := clearance.isolation:
            plan = self._isolated_plan(isolation)
            return await start_runner(await self._start(plan, clearance), clearance.step, streams)
        # The gate may have waited long for an answer.
        await self.refresh(search=trio.current_time() - self._searched_at > _FRESH_SECONDS)
        if clearance.grants and self._fenced:  # A grant never widens the main jail.
            plan = plans.widened(self._setup.plan(), clearance.grants, self._setup.settings.folders)
            runner = await start_runner(await self._start(plan, clearance), clearance.step, streams)
        else:
            runner = await self._main_runner(clearance.step, streams)
        await self._begin_turn()
        if not self._watching_folder:
            self._watching_folder = True
            self._nursery.start_soon(self._watch_folder)
        return runner

    async def start_server(self, clearance: Clearance[StepRequest], plan: Plan, observer: JailObserver) -> Runner:
        """The runner of an MCP server's jail. The caller must close it."""
        self._context.verify(clearance)
        jail = await self._start(plan, clearance, observer)
        self._servers.append(jail)
        await jail.begin_turn(self._turn or turn_name(self._conversation))  # It may write as it starts.
        return await start_runner(jail, clearance.step)

    async def before_server_call(self) -> None:
        await self.refresh(search=trio.current_time() - self._searched_at > _FRESH_SECONDS)
        await self._begin_turn()

    def _isolated_plan(self, isolation: Isolation) -> Plan:
        """The browser does not see the project, so its reads need no pause."""
        project = self.fence.project
        sees_project = any(within(project, path) or within(path, project) for path in isolation.readable)
        if sees_project and self._fenced:
            self._setup.find_secret_files()
        plan = plans.isolated(self._setup.plan(), new_scratch(), isolation.readable, online=isolation.online)
        return plan if sees_project else replace(plan, secret_files=())

    async def _begin_turn(self) -> None:
        name = self._turn = self._last_turn = self._turn or turn_name(self._conversation)
        for jail in self._all:
            if jail not in self._unready:
                await jail.begin_turn(name)

    def end_turn(self) -> None:
        """The next step begins a new one."""
        if self._turn:
            self._turn = None
            for jail in self._all:
                if jail.alive and jail not in self._unready:
                    self._nursery.start_soon(jail.tell, EndTurn())
            self._prune()

    async def turns_are_free(self, since: int) -> bool:
        """Whether the turns from that time on can be undone. A broker holds one while a job has a file open in it."""
        with trio.move_on_after(_LET_GO_SECONDS):
            while self.undo_store.is_recording(self._conversation, since):  # noqa: ASYNC110 - another process's lock
                await trio.sleep(0.01)
            return True
        return False

    def _prune(self) -> None:
        if self._last_turn and os.path.exists(f"{self.undo_store.folder}/{self._last_turn}"):
            self.undo_store.prune(self._setup.settings.sandbox.limits.undo_mb, self._last_turn)

    async def _main_runner(self, step: Step, streams: Sequence[int] | None) -> Runner:
        while self._idle and not streams:
            runner = self._idle.pop()
            if runner.jail is self._main.get(self._fenced) and runner.is_idle():
                runner.step = step
                return runner
            await runner.close()
        runner = await start_runner(await self._main_jail(), step, streams)
        # The worker may have died in the last step without our noticing yet. If so, this step gets a new one.
        with trio.move_on_after(_OPEN_SECONDS, shield=True):
            await runner.settled.wait()
        if streams or runner.jail.alive:
            return runner
        await runner.close()
        return await start_runner(await self._main_jail(), step)

    async def give_back(self, runner: Runner) -> None:
        runner.step.withdraw_questions()
        if len(self._idle) < _MAX_IDLE and runner.open and runner.reusable and not runner.step.must_end:
            self._idle.append(runner)
        else:
            await runner.close()

    async def close(self) -> None:
        self._setup.release()
        await self._end_all()
        while self._idle:
            await self._idle.pop().close()
        for fd in self._namespaces:
            os.close(fd)
        with suppress(OSError):  # A worker that never started has not removed it.
            os.rmdir(self.fence.private_tmp)
        self._setup.project_lock.close()
