"""The engine: one conversation, and all that it started. It wires the gate, the sandbox and the agent together."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from moh.policy.judge import Policy
from moh.policy.rules import INSPECT, BadRule, Effect, Origin, Rule, parse_rule
from moh.policy.verdicts import Level
from moh.supervisor.agent.dispatch import ToolDispatcher
from moh.supervisor.agent.opening import opening
from moh.supervisor.agent.redacting import RedactingClient
from moh.supervisor.agent.situation import git_branch, spelled_rules
from moh.supervisor.agent.tools.jobs import Jobs
from moh.supervisor.agent.tools.registry import ToolRegistry
from moh.supervisor.agent.tools.shell import Bash
from moh.supervisor.agent.tools.tool import Tool, ToolContext
from moh.supervisor.agent.undoing import Undoing
from moh.supervisor.conversations import store
from moh.supervisor.conversations.events import (
    Cancelled,
    Confinement,
    Done,
    Error,
    Event,
    InstructionsRead,
    LevelChanged,
    Notice,
    PlanningChanged,
    ToolResult,
    UserMessage,
)
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.conversations.log import Log
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.errors import Failure, UsageError, ungrouped
from moh.supervisor.gate.approval import conversation_rule
from moh.supervisor.gate.client import Client
from moh.supervisor.gate.step import Step
from moh.supervisor.gate.wiring import GateWiring
from moh.supervisor.providers.model import EFFORTS, Model
from moh.supervisor.providers.services import model_secrets
from moh.supervisor.sandbox.jail import JailContext
from moh.supervisor.sandbox.jails import Jails
from moh.supervisor.sandbox.mcp.context import ServerContext
from moh.supervisor.sandbox.mcp.variables import tokens_of
from moh.supervisor.sandbox.monitor import Monitor
from moh.supervisor.sandbox.sandbox import Sandbox
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.settings.project import why_unfenceable
from moh.supervisor.settings.saved import SAVED
from moh.supervisor.settings.values import Settings
from moh.worker.launcher import WorkerProcess
from moh.worker.protocol.plan import Guarantee

if TYPE_CHECKING:
    from moh.supervisor.agent.answers import AnswerForm
    from moh.supervisor.agent.budget import Budget
    from moh.supervisor.agent.loop import Agent
    from moh.supervisor.agent.skills import Skill
    from moh.supervisor.agent.tools.mcp import ServerTools

PERSONS_SECONDS = 3600  # The timeout of the person's own commands.


class Engine:
    confinement: Confinement

    def __init__(
        self,
        setup: SandboxSetup,
        client: Client,
        log: Log,
        past: list[Event],
        redactor: Redactor,
        nursery: trio.Nursery,
        attended: bool,
    ) -> None:
        self._settings = settings = setup.settings
        self.past, self._client = past, RedactingClient(client, redactor)
        if not settings.project_guidance:  # Nor does the model keep what an earlier run gave it.
            past = [event for event in past if not isinstance(event, InstructionsRead)]
        self._journal = journal = Journal(log, past, self._client.show_event, redactor)
        self._jails = jails = Jails(setup, log.id, nursery)
        self._notices = [*settings.notices, *setup.secrets.notices]
        self._machines_rules: list[Rule] = []
        policy, sandbox = self._policy(settings.level), Sandbox(jails, settings.chromium, nursery)
        self._wiring = wiring = GateWiring(settings, policy, journal, self._client, sandbox, nursery, attended)
        self._approver = wiring.approver
        monitor = Monitor(wiring.approver, journal, self._client, nursery, setup.secrets.edge)
        self._jail_context = JailContext(monitor, wiring.verify, wiring.redeem, redactor, nursery)
        self.server_tools = self._server_tools(setup, monitor, nursery) if settings.mcp_servers else None
        jobs = Jobs(nursery)
        self.undoing = Undoing(journal, jails, jobs)
        self._dispatcher = ToolDispatcher(
            ToolContext(wiring.gate, sandbox, jobs, journal.seen, redactor, wiring.approver.accept_plan),
            journal,
            jails,
            wiring.approver,
        )
        self._how_to_go_on = "Send a message to go on." if attended else "Go on with --resume."
        self._agent: Agent | None = None
        # Allow rules that would have covered what was refused in the turn, or the person's call, that ended last.
        self.remedies: tuple[str, ...] = ()

    def _server_tools(self, setup: SandboxSetup, monitor: Monitor, nursery: trio.Nursery) -> "ServerTools":
        # Imported late: a conversation with no MCP server starts sooner without them.
        from moh.supervisor.agent.tools.mcp import ServerTools

        return ServerTools(ServerContext(setup, self._jails, self._wiring.servers, monitor, self._journal, nursery))

    def _policy(self, level: Level, newly_saved: Iterable[Rule] = ()) -> Policy:
        """With the rules of the settings, and those that the person has added to the conversation."""
        rules = [*self._settings.rules, *self._machines_rules, *newly_saved]
        saved = {rule.text for rule in rules if rule.source == SAVED}
        for text in self._journal.history.remembered:
            if text in saved:
                continue
            try:
                rules.append(conversation_rule(text))
            except BadRule as bad:  # It is an allow, so leaving it out costs only a question.
                self._notices.append(f"a rule saved with this conversation is left out: {bad}")
        return Policy(rules, level, self._jails.fence)

    def _load_agent(self) -> "Agent":
        if self._agent is None:
            # Imported late: `moh exec` has no model, and starts sooner without the providers and the other tools.
            from moh.supervisor.agent.subagents import parent_agent

            self._agent = parent_agent(self._settings, self._journal, self._dispatcher, self._client, self._approver)
            self._agent.tools.outside = self.server_tools
        return self._agent

    async def start(self, model: Model | None, *, warm: bool) -> None:
        if model:
            self._load_agent().add_model(model)
        self.confinement = await self._jails.open(self._jail_context, warm=warm)
        if Guarantee.INSPECT not in self.confinement.guarantees:
            if self._approver.policy.inspects:
                self._notices.append("the rule `inspect` has no effect, as moh cannot hold commands to it here")
            self._machines_rules.append(parse_rule(INSPECT, Effect.DENY, "this machine", Origin.SYSTEM))
            self._approver.policy = self._policy(self.level)
        rules = spelled_rules(self.rules)
        start, resumed = opening(self._journal.id, self._settings.project, self._settings.cwd), bool(self.past)
        start = replace(start, branch=git_branch(self._jails.fence.git_dirs))
        self._journal.record(
            replace(start, level=self.level, model=self.route, sandbox=self.confinement, rules=rules, resumed=resumed)
        )
        self._journal.close_open_calls()
        if waived := ", ".join(self.confinement.waived):
            self._notices.append(f"running without the guarantees {waived}, which your settings waive")
        if self._settings.sandbox.audit_programs and "command-deny" in self.confinement.waived:
            self._notices.append("sandbox.auditPrograms has no effect, as moh cannot see programs start here")
        for notice in self._notices:
            self._journal.record(Notice(notice))
        if self.server_tools and warm:
            self.server_tools.start_soon()

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            if self.server_tools:
                await self.server_tools.close()
            await self._wiring.close()
            await self._jails.close()
            for model in self._models:
                await model.aclose()

    @property
    def _models(self) -> Sequence[Model]:
        return self._agent.models if self._agent else []

    @property
    def tools(self) -> ToolRegistry:
        """The model's tools. A change takes effect at its next request."""
        return self._load_agent().tools

    @property
    def level(self) -> Level:
        return self._approver.policy.level

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(self._approver.policy.rules)

    @property
    def route(self) -> str | None:
        return self._models[-1].route if self._models else None

    @property
    def skills(self) -> "dict[str, Skill]":
        return self._load_agent().briefing.skills

    @property
    def fullness(self) -> float | None:
        """The share of the model's window that the conversation takes. None while the window is unknown."""
        window = self._models[-1].window if self._models else None
        return self._load_agent().tokens_used / window if window else None

    @property
    def effort(self) -> str | None:
        return self._load_agent().effort

    def set_effort(self, effort: str | None) -> None:
        _check_effort(effort)
        self._load_agent().effort = effort

    @property
    def is_planning(self) -> bool:
        return self._journal.history.is_planning

    def set_planning(self, planning: bool) -> None:
        """Call it only between turns."""
        if planning != self.is_planning:
            self._journal.record(PlanningChanged(planning))

    @property
    def has_unsaved_inspect(self) -> bool:
        return self._approver.has_unsaved_inspect

    def save_inspect(self) -> None:
        """Saves for the project the rule that `i` added."""
        if self.has_unsaved_inspect:
            self._approver.save((INSPECT,))

    def use_model(self, provider: str | None) -> None:
        self._load_agent().use_model(provider)

    async def set_level(self, level: Level) -> None:
        if level in self._settings.forbidden_levels:
            raise UsageError(f"the system policy forbids the level {level}.")
        if level is not Level.YOLO and (why := why_unfenceable(self._jails.fence, self._settings.folders)):
            raise UsageError(f"this project cannot be fenced: it {why}. Start moh in a project's own folder.")
        self._journal.record(LevelChanged(level))
        self._approver.set_level(level)
        await self._jails.set_fenced(level is not Level.YOLO)

    async def command(self, text: str) -> None:
        """The person's own command, which the model will see with its output."""
        self.undoing.catch_up()
        await self.perform(Bash(text, PERSONS_SECONDS))

    async def perform(self, tool: Tool) -> ToolResult | None:
        """A call that the person makes. None if it could not be logged."""
        with self._as_turn() as steps:
            return await self._dispatcher.perform_for_person(tool, steps)

    def notice(self, text: str) -> None:
        self._journal.record(Notice(text))

    @property
    def answer(self) -> str:
        """Of the last turn that completed."""
        return self._load_agent().answer

    async def turn(
        self, prompt: str, max_iterations: int, budget: "Budget | None" = None, form: "AnswerForm | None" = None
    ) -> bool:
        """Returns whether the turn completed."""
        with self._as_turn() as steps:
            self.undoing.catch_up()
            agent = self._load_agent()
            agent.briefing.answer_form = form
            with budget.enforced() if budget else nullcontext():
                completed = await agent.run(prompt, max_iterations, steps, budget)
            if not completed:
                raise Failure(f"the turn reached {max_iterations} steps (--max-iterations). {self._how_to_go_on}")
            self._journal.record(Done(_remedies(steps)))
            return True
        return False

    async def compact(self, focus: str) -> None:
        """Summarises the older messages now. `focus` says what the summary should dwell on."""
        history = self._journal.history
        if not any(map(history.can_shed, history.messages)):
            raise Failure("there is nothing to summarise yet.")
        with self._as_turn():
            await self._load_agent().compact(focus=focus)

    @property
    def requests(self) -> list[UserMessage]:
        """The person's messages that `rewind` can go back to, oldest first."""
        return self._journal.history.requests

    async def rewind(self, message: UserMessage, *, files: bool, conversation: bool) -> None:
        """Rules that were added in the dropped part of the conversation go with it, unless they were saved."""
        await self.undoing.rewind(message, files=files, conversation=conversation)
        self._approver.policy = self._policy(self.level, self._approver.newly_saved)

    @contextmanager
    def _as_turn(self) -> Iterator[list[Step]]:
        """Collects a turn's steps, and logs a failure or a cancellation as its last event."""
        steps: list[Step] = []
        try:
            yield steps
        except trio.Cancelled:
            self._journal.end_turn(Cancelled(), self._dispatcher.running)
            raise
        except Failure as failure:
            self._journal.end_turn(Error(str(failure)), self._dispatcher.running)
        finally:
            self.remedies = _remedies(steps)
            self._jails.end_turn()


def _check_effort(effort: str | None) -> None:
    if effort is not None and effort not in EFFORTS:
        raise UsageError(f"the effort {effort!r} is unknown. Choose one of: {', '.join(EFFORTS)}.")


def _remedies(steps: list[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(remedy for step in steps for remedy in step.remedies))


@asynccontextmanager
async def open_engine(
    settings: Settings,
    client: Client,
    resume: str | None = None,
    *,
    setup: SandboxSetup | None = None,
    worker: WorkerProcess | None = None,
    model: Model | None = None,
    attended: bool = True,
    warm: bool = True,
) -> AsyncIterator[Engine]:
    """Nothing that the engine started is left when this ends.

    `resume` is a query, as for --resume. To start sooner, a caller can pass a `setup` or a `worker` that it made early.
    """
    state, project = settings.folders.state, settings.project
    setup = setup or SandboxSetup(settings, worker)
    with setup.abandoned_on_failure():
        _check_effort(settings.effort)
        saved = None if resume is None else store.find(state, project, resume)
        secrets = model_secrets(settings) | {secret.value for secret in setup.secrets.vault.secrets}
        secrets |= set(tokens_of(settings.mcp_servers))
        log, past = Log.resume(saved.path, secrets) if saved else (Log.create(state, project, secrets), [])
    with closing(log), _reporting_hash(log, client, settings), ungrouped():
        async with trio.open_nursery() as nursery:
            engine = Engine(setup, client, log, past, Redactor(secrets), nursery, attended)
            try:
                await engine.start(model, warm=warm)
                yield engine
            finally:
                await engine.close()
                nursery.cancel_scope.cancel()


@contextmanager
def _reporting_hash(log: Log, client: Client, settings: Settings) -> Iterator[None]:
    try:
        yield
    finally:
        if log.last_hash:
            if settings.syslog:
                log.send_hash_to_syslog()
            client.show_last_hash(log.last_hash)
