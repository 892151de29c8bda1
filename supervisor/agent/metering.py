"""Charging each model call to the turn's budget."""

from collections.abc import Callable

from msgspec.structs import replace

from moh.supervisor.agent.budget import Budget
from moh.supervisor.agent.window import CHARACTERS_A_TOKEN, estimate
from moh.supervisor.conversations.events import AssistantMessage, Event, ModelCall, Notice, Usage
from moh.supervisor.providers.model import Model, ModelReply, ModelRequest, size


class MeteredModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.budget: Budget | None = None

    @property
    def route(self) -> str:
        return self._model.route

    @property
    def window(self) -> int | None:
        return self._model.window

    async def reply(
        self, request: ModelRequest, record: Callable[[Event], None], on_text: Callable[[str], None]
    ) -> ModelReply:
        if not (self.budget and self.budget.counts_tokens):
            return await self._model.reply(request, record, on_text)
        bill = _Bill(self.budget, request, record)
        if request.on_reasoning:
            request = replace(request, on_reasoning=bill.counting(request.on_reasoning))
        reply = await self._model.reply(request, bill.record, bill.counting(on_text))
        bill.add_reply(reply.message)
        return reply

    async def aclose(self) -> None:
        await self._model.aclose()


class _Bill:
    """The charges for one request. A count that the service leaves out is estimated, or the limit would be void."""

    def __init__(self, budget: Budget, request: ModelRequest, record: Callable[[Event], None]) -> None:
        self._budget, self._request, self._record = budget, request, record
        self._streamed = 0  # Characters since the last call.
        self._last: ModelCall | None = None

    def counting(self, show: Callable[[str], None]) -> Callable[[str], None]:
        def count_and_show(text: str) -> None:
            self._streamed += len(text)
            show(text)

        return count_and_show

    def record(self, event: Event) -> None:
        if isinstance(event, ModelCall):
            self._add_call(event)
        self._record(event)

    def _add_call(self, call: ModelCall) -> None:
        request, usage = self._request, call.usage
        if not usage.input_tokens:
            usage = replace(usage, input_tokens=estimate(request.messages, request.system, request.tools))
        if not usage.output_tokens:
            usage = replace(usage, output_tokens=round(self._streamed / CHARACTERS_A_TOKEN))
        route = f"{call.endpoint}/{call.model}"
        if usage != call.usage and route not in self._budget.estimated_routes:
            self._budget.estimated_routes.add(route)
            self._record(Notice(f"{route} did not report its tokens, so the turn's limit counts an estimate"))
        self._streamed, self._last = 0, call
        self._budget.charge(replace(call, usage=usage))

    def add_reply(self, message: AssistantMessage) -> None:
        """Its tool calls were not streamed."""
        if self._last and not self._last.usage.output_tokens:
            tokens = round(size(replace(message, text="")) / CHARACTERS_A_TOKEN)
            self._budget.charge(replace(self._last, usage=Usage(output_tokens=tokens)))
