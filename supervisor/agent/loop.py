"""The agent loop: ask the model, carry out its calls, and ask again until it has none."""

import os
from itertools import count

import trio
from msgspec.structs import replace

from moh.supervisor.agent.answers import Misfit
from moh.supervisor.agent.batches import Batch, Unusable, batches
from moh.supervisor.agent.briefing import Briefing
from moh.supervisor.agent.budget import Budget
from moh.supervisor.agent.compaction import can_shed, compact
from moh.supervisor.agent.dispatch import ToolDispatcher
from moh.supervisor.agent.instructions import paths_of
from moh.supervisor.agent.metering import MeteredModel
from moh.supervisor.agent.tools.builtin import BUILT_IN
from moh.supervisor.agent.tools.registry import ToolRegistry
from moh.supervisor.agent.window import needs_room, tokens_used
from moh.supervisor.conversations.describe import shortfall
from moh.supervisor.conversations.events import (
    DROPPED,
    STEERED,
    AssistantMessage,
    Call,
    Notice,
    Shortfall,
    Status,
    ToolCall,
    ToolResult,
    Truncated,
    UserMessage,
)
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.conversations.writing import json_line
from moh.supervisor.errors import Failure
from moh.supervisor.gate.approval import Approver
from moh.supervisor.gate.client import Client
from moh.supervisor.gate.step import Step
from moh.supervisor.providers.model import (
    ContextOverflow,
    Model,
    ModelFailure,
    ModelReply,
    ModelRequest,
    PossibleOverflow,
)
from moh.supervisor.providers.routes import open_model
from moh.supervisor.providers.unfinished import why_unfinished, without_thinking
from moh.supervisor.settings.values import Settings

MAX_UNFINISHED = 3  # Replies in a row. Each may cost the most that a reply can.
MAX_MISFITS = 3  # Answers in one turn.
_ADVICE: dict[Shortfall, str] = {
    "limit": 'Ask for a smaller part of the work, or raise the endpoint\'s "maxOutputTokens".',
    "window": "Ask for a smaller part of the work, or use a model with a larger window.",
    "bad_call": "Check that the server parses this model's tool calls, or choose another model with --provider.",
}


def _shortfall(reply: ModelReply, tools: ToolRegistry) -> Truncated | None:
    """What is wrong with a reply that has neither usable calls nor a final answer."""
    match reply.stop:
        case "truncated":
            return Truncated("limit")
        case "full":
            return Truncated("window")
        case "bad_call" | "stopped":
            return Truncated(reply.stop, reply.detail)
    if reply.message.calls:
        return None
    why = why_unfinished(reply.message.text, (tool.name for tool in tools.specs()))
    return Truncated(why) if why else None


class Agent:
    """A model, its tools, and the loop between them. All its state is here and in its journal's history."""

    def __init__(
        self, settings: Settings, journal: Journal, dispatcher: ToolDispatcher, client: Client, approver: Approver
    ) -> None:
        self._settings, self._journal, self._dispatcher, self._client = settings, journal, dispatcher, client
        self.briefing = Briefing(settings, journal, approver)
        self.tools = ToolRegistry(BUILT_IN)
        self.models: list[MeteredModel] = []  # The last is in use. The engine closes them all.
        self.effort = settings.effort
        self.max_iterations = 1  # Of the present turn.
        self.answer = ""  # Of the last turn that completed, with no key in it. It ends with a newline.
        self._touched: list[str] = []  # The files that were read or changed since the last request.
        for message in journal.history.messages:  # On a resume, the model still has the redacted settings in view.
            journal.seen.follow(message)

    def use_model(self, provider: str | None) -> None:
        self.add_model(open_model(self._settings, provider))

    def add_model(self, model: Model) -> None:
        self.models.append(MeteredModel(model))

    @property
    def _model(self) -> MeteredModel:
        if not self.models:
            self.use_model(None)
        return self.models[-1]

    @property
    def tokens_used(self) -> int:
        return tokens_used(self._journal.history, self.briefing.system, self.tools.specs())

    async def run(self, prompt: str, max_iterations: int, steps: list[Step], budget: Budget | None = None) -> bool:
        """One turn. Returns False if it stopped at its limit of replies. Adds the refused steps to `steps`."""
        self._model.budget = budget  # Before the message is logged, as opening the model may fail.
        await self._hear(UserMessage(prompt), steps)
        return await self.work(max_iterations, steps)

    async def work(self, max_iterations: int, steps: list[Step]) -> bool:
        """As `run`, for the message that is in the history already."""
        model, self.max_iterations, unfinished = self._model, max_iterations, 0
        misfits, cut_off = 0, ""
        for replies in count():
            if replies and replies % max_iterations == 0 and not await self._client.may_go_on(replies):
                return False
            await self._prepare(model, steps)
            if replies and self._client.has_message():
                break  # It waits behind other work of the person's, which waits for this turn.
            reply = await self._reply(model)
            make_room = reply.stop == "full" and can_shed(self._journal.history)
            said = self._journal.add(reply.message).text
            if reply.stop == "refused":
                words = f" ({reply.detail})" if reply.detail else ""
                raise Failure(
                    f"the model's service declined to answer{words}. Reword the request, or try another model."
                )
            if fault := _shortfall(reply, self.tools):
                self._journal.record(fault)
                cut_off += said if fault.why in ("limit", "window", "stopped") else ""
                if make_room:
                    await self.compact()
                unfinished += 1
                if unfinished == MAX_UNFINISHED:
                    advice = _ADVICE.get(fault.why, "Try again, or choose another model with --provider.")
                    raise Failure(f"{unfinished} replies in a row did not finish: {shortfall(fault)}. {advice}")
                continue
            answer: str | None = said if self.briefing.answer_form else cut_off + said
            unfinished, cut_off = 0, ""
            if reply.message.calls:
                answer = await self._act(reply.message.calls, steps)  # The saved copy's calls have keys removed.
            if answer is None:
                continue
            try:
                self.answer = self._checked(answer)
                break
            except Misfit as misfit:
                self._journal.record(Truncated("misfit", str(misfit)))
                misfits += 1
                if misfits == MAX_MISFITS:
                    raise Failure(
                        f"{misfits} answers did not fit --output-schema. In the last, {misfit}. "
                        "Simplify the schema, or choose another model with --provider."
                    ) from None
        return True

    async def _act(self, calls: tuple[Call, ...], steps: list[Step]) -> str | None:
        """Carries out a reply's calls. Returns the turn's answer, if one of them gave it."""
        await trio.lowlevel.checkpoint_if_cancelled()  # The reply may have used up the budget.
        steps[:] = [step for step in steps if step.remedies or step.is_job]  # The turn's end needs no other.
        first = len(steps)
        await self._perform(calls, steps)
        answers = [step.final_answer for step in steps[first:] if step.final_answer]
        return self._journal.add(AssistantMessage(answers[-1])).text if answers else None

    def _checked(self, answer: str) -> str:
        """Keys are hidden again, as one may lie across the parts of an answer, or be spelled with JSON's escapes."""
        hide, answer = self._journal.redactor.hide, without_thinking(answer).lstrip("\n")
        if form := self.briefing.answer_form:
            return hide(json_line(form.parse(answer)).decode())
        return hide(answer).removesuffix("\n") + "\n"

    async def _hear(self, message: UserMessage, steps: list[Step]) -> None:
        """Logs the person's message before anything can be interrupted, and then what it attaches."""
        self._journal.record(message)
        for attachment in self.briefing.attachments(message.text):
            if isinstance(attachment, Notice):
                self._journal.record(attachment)
            else:
                await self._dispatcher.perform_for_person(attachment, steps)
                self._touched += paths_of([attachment], self._settings.cwd)

    async def _prepare(self, model: Model, steps: list[Step]) -> None:
        """Brings the history up to date for a request. Each part takes time, in which a message may come."""
        while True:
            if self.tools.outside:
                await self.tools.outside.settle(model.window)
            await self.briefing.update(self._touched)
            self._touched = []
            window = model.window
            if window and needs_room(self._journal.history, self.briefing.system, self.tools.specs(), window):
                await self.compact(f"it was {self.tokens_used / window:.0%} full")
            if (text := self._client.take_message()) is None:
                return
            self._dispatcher.end_turn()  # So that a rewind to this message takes back only what follows it.
            await self._hear(UserMessage(text, steering=True), steps)

    async def _reply(self, model: Model) -> ModelReply:
        journal, client, tried_last_resort = self._journal, self._client, False
        while True:
            request = ModelRequest(
                self.briefing.system,
                journal.history.messages,
                self.tools.specs(),
                journal.id,
                effort=self.effort,
                on_reasoning=client.show_reasoning,
            )
            try:
                return await model.reply(request, journal.record, client.show_text)
            except ContextOverflow as overflow:
                await self.compact(str(overflow))
            except PossibleOverflow as failure:
                if tried_last_resort:
                    raise
                tried_last_resort = True
                try:
                    await self.compact(str(failure))
                except ModelFailure:
                    raise failure from None

    async def compact(self, reason: str = "", focus: str = "") -> None:
        await compact(self._model, self._journal.history, self._journal.id, self._journal.record, reason, focus)

    async def _perform(self, calls: tuple[Call, ...], steps: list[Step]) -> None:
        first = len(steps)
        for batch in batches(calls, self.tools):
            if isinstance(batch, Unusable):
                self._skip(ToolCall(batch.call.id, batch.call.name, ""), "error", batch.why)
            elif any(step.declined for step in steps[first:]):
                self._skip_all(batch, "refused", DROPPED)  # The model counted on the refused call.
            elif self._client.has_message():
                self._skip_all(batch, "interrupted", STEERED)  # It may be a correction.
            else:
                await self._perform_batch(batch, steps)
        self._touched += [os.path.join(self._settings.project, path) for path in self._journal.history.changed]

    async def _perform_batch(self, batch: Batch, steps: list[Step]) -> None:
        if len(batch) == 1:
            ((call_id, tool),) = batch.items()
            await self._dispatcher.perform(call_id, tool, steps)
        else:
            await self._dispatcher.perform_together(batch, steps)
        self._touched += paths_of(batch.values(), self._settings.cwd)

    def _skip_all(self, batch: Batch, status: Status, why: str) -> None:
        for call_id, tool in batch.items():
            self._skip(ToolCall(call_id, tool.name, tool.summary()), status, why)

    def _skip(self, call: ToolCall, status: Status, why: str) -> None:
        call = replace(call, call_id=self._journal.step_id(call.call_id))
        self._journal.record(call)
        self._journal.record(ToolResult(call.call_id, call.tool, status, why))
