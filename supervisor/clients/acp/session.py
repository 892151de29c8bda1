"""One of the editor's sessions: an engine, with one turn at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import trio

from moh.policy.verdicts import Level
from moh.supervisor.agent.engine import Engine, open_engine
from moh.supervisor.clients.acp import messages, questions
from moh.supervisor.clients.acp.markdown import Prose
from moh.supervisor.clients.acp.messages import CallChanged, CallFields, CallStarted, Mode, Modes, StopReason, Update
from moh.supervisor.clients.acp.prompts import message_of
from moh.supervisor.clients.acp.rpc import Code, RpcConnection, RpcError
from moh.supervisor.clients.acp.view import EditorView, new_id
from moh.supervisor.clients.interface.levels import REST
from moh.supervisor.conversations.events import (
    PLAN,
    Error,
    Event,
    ModelCall,
    PermissionRequested,
    PlanningChanged,
    SessionStart,
    ToolCall,
)
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Answer, Client, No, Question
from moh.supervisor.providers.routes import open_model
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.settings.values import Settings
from moh.supervisor.terminal import one_line, tell
from moh.supervisor.usage.prices import cost

MOST_STEPS = 200
_MODES = {
    Level.NORMAL: ("Normal", "Asks before commands and edits"),
    Level.AUTO_ACCEPT: ("Auto-accept", "Asks nothing about commands and edits inside the project"),
    Level.YOLO: ("YOLO", "No questions and no fence; deny rules still hold"),
}


class EditorSession(Client):
    id: str
    _engine: Engine
    _scratch: str  # The jail's folder for temporary files.

    def __init__(self, connection: RpcConnection, settings: Settings) -> None:
        self._connection, self._settings = connection, settings
        self._model = open_model(settings, None)
        self._view = EditorView(self._send, settings.cwd)
        self._early: list[Event] | None = []  # Events of the engine's start, until the editor can take them.
        self._model_calls: list[ModelCall] = []
        self._asking_call: str | None = None
        self._error = ""
        self._is_at_limit = False
        self._prompts: set[trio.CancelScope] = set()  # The one that runs, and those that wait for it.
        self._one_turn, self._one_change = trio.StrictFIFOLock(), trio.StrictFIFOLock()
        self._resting = trio.CancelScope()
        self._announced, self._closing, self._closed = trio.Event(), trio.Event(), trio.Event()

    async def run(self, resume: str | None, task_status: trio.TaskStatus[None]) -> None:
        has_started = False
        setup = SandboxSetup(self._settings)
        self._scratch = setup.fence.private_tmp
        try:
            async with open_engine(self._settings, self, resume, setup=setup, model=self._model) as self._engine:
                if self._engine.is_planning and self._engine.level is not self._levels[0]:  # As in `set_mode`.
                    await self._engine.set_level(self._levels[0])
                has_started = True
                task_status.started()
                await self._until_closed()
        except Failure as failure:
            if not has_started:
                raise
            self._view.say(f"this session has ended: {failure}")  # The other sessions go on.
        finally:
            self._closed.set()

    async def _until_closed(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._greet)
                nursery.start_soon(self._view.stream_output)
                await self._closing.wait()
                nursery.cancel_scope.cancel()
        finally:
            self._closing.set()
            self._resting.cancel()
            self.cancel()
            with trio.CancelScope(shield=True):  # The engine must outlast whatever uses it.
                async with self._one_turn, self._one_change:
                    pass

    # What the editor asks for.

    @property
    def is_open(self) -> bool:
        return not self._closing.is_set()

    async def close(self) -> None:
        self._closing.set()
        await self._closed.wait()

    def replay(self) -> None:
        for event in self._engine.past:
            self._view.replay(event)

    def announce(self) -> None:
        """Call it as the result that names this session is sent. The editor would drop any update before that."""
        self._announced.set()

    async def _greet(self) -> None:
        await self._announced.wait()
        early, self._early = self._early or [], None
        for event in early:
            self._view.show(event)
        skills = self._engine.skills.values()
        commands = [
            messages.AvailableCommand(each.name, Prose().feed(each.description), {"hint": "input"}) for each in skills
        ]
        self._send(messages.Commands(commands))
        self._model_calls[:0] = (event for event in self._engine.past if isinstance(event, ModelCall))
        if self._model_calls:
            await self._show_usage()

    @property
    def modes(self) -> Modes:
        modes = [Mode(level, *_MODES[level]) for level in self._levels]
        return Modes(self._mode, [*modes, Mode(PLAN, "Plan", "The model only looks until you accept its plan")])

    @property
    def _levels(self) -> list[Level]:
        """The most cautious first."""
        return [level for level in Level if level not in self._settings.forbidden_levels]

    @property
    def _mode(self) -> str:
        return PLAN if self._engine.is_planning else self._engine.level

    async def set_mode(self, mode: str) -> None:
        if mode not in (offered := [each.id for each in self.modes.available_modes]):
            raise RpcError(Code.BAD_PARAMS, f"the mode {mode!r} cannot be used here. Choose: {', '.join(offered)}.")
        self._resting.cancel()
        if self._prompts and (mode == PLAN) != self._engine.is_planning:
            raise Failure("planning cannot start or end during a turn. Let the turn end, or cancel it.")
        # The way to Plan may have led through YOLO, and an accepted plan must not run there.
        level = self._levels[0] if mode == PLAN else Level(mode)
        with trio.CancelScope() as self._resting:
            if mode == Level.YOLO and self._prompts:  # The person may only be cycling past it.
                await trio.sleep(REST)
            async with self._one_change:
                with trio.CancelScope(shield=True):
                    if level is not self._engine.level:
                        await self._engine.set_level(level)
                        self._send(messages.ModeChanged(self._mode))
                    self._engine.set_planning(mode == PLAN)

    async def prompt(self, blocks: Iterable[messages.PromptBlock]) -> StopReason:
        text = message_of(blocks, self._scratch)
        with self._cancellable():
            async with self._one_turn:
                async with self._one_change:
                    self._error, self._is_at_limit = "", False
                completed = await self._engine.turn(text, MOST_STEPS)
                await self._show_usage()
                if self._is_at_limit:
                    self._view.say(f"the turn reached {MOST_STEPS} steps. Send a message to go on.")
                    return "max_turn_requests"
                if not completed:
                    raise Failure(self._error)
                return "end_turn"
        return "cancelled"

    def cancel(self) -> None:
        for scope in self._prompts:
            scope.cancel()

    @contextmanager
    def _cancellable(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._prompts.add(scope)
            try:
                yield
            finally:
                self._prompts.remove(scope)

    def _send(self, update: Update) -> None:
        self._connection.notify("session/update", {"sessionId": self.id, "update": update})

    async def _show_usage(self) -> None:
        """The protocol has no way to tell it without the window's size."""
        if (window := self._model.window) and (fullness := self._engine.fullness) is not None:
            prices = await trio.to_thread.run_sync(list, map(cost, self._model_calls[:]))  # The list is slow to load.
            known = [price for price in prices if price is not None]
            total = messages.Cost(float(sum(known)), "USD") if known and len(known) == len(prices) else None
            self._send(messages.UsageUpdate(round(fullness * window), window, total))

    # What the engine calls.

    async def answer(self, question: Question) -> Answer:
        call = self._view.calls.get(self._asking_call)
        if call and not call.is_running:
            call.subject = questions.preview(question) or call.subject
            return await self._ask(question, call.id)
        # It gets an entry of its own, since a running command's output would take its place.
        self._send(CallStarted(entry := new_id(), questions.heading(question), "other", "pending"))
        answer: Answer = No()
        try:
            answer = await self._ask(question, entry)
        except trio.Cancelled:
            self._send(CallChanged(entry, f"withdrawn: {questions.heading(question)}"))
            raise
        finally:
            self._send(CallChanged(entry, status="failed" if isinstance(answer, No) else "completed"))
        return answer

    async def _ask(self, question: Question, entry: str) -> Answer:
        content, options = questions.content(question, self._settings.project), list(questions.options(question))
        shown = CallFields(entry, questions.heading(question), status="pending", content=content)
        params = {"sessionId": self.id, "toolCall": shown, "options": options}
        return questions.answer_in(await self._connection.request("session/request_permission", params), options)

    async def may_go_on(self, steps: int) -> bool:
        self._is_at_limit = True
        return False

    def show_event(self, event: Event, line: bytes) -> None:
        match event:
            case SessionStart():
                self.id = event.id
            case PermissionRequested():
                self._asking_call = event.call_id  # Its question comes next.
            case ToolCall() if event.tool == PLAN:
                self._asking_call = event.call_id
            case ModelCall():
                self._model_calls.append(event)
            case PlanningChanged():
                self._send(messages.ModeChanged(self._mode))
            case Error():
                self._error = Prose().feed(one_line(event.message))  # It may quote a service.
        if self._early is None:
            self._view.show(event)
        else:
            self._early.append(event)

    def show_text(self, text: str) -> None:
        self._view.show_text(text)

    def show_reasoning(self, text: str) -> None:
        self._view.show_reasoning(text)

    def show_output(self, call_id: str, text: str) -> None:
        self._view.show_output(call_id, text)

    def show_last_hash(self, digest: str) -> None:
        with suppress(OSError):  # The editor may have gone.
            tell(f"moh: last hash {digest}")
