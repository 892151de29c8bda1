"""What reaches a client without passing the log: questions, and a reply while it streams. Keys are hidden here."""

import trio
from msgspec.structs import replace

from moh.supervisor.conversations.events import Event
from moh.supervisor.conversations.redaction import Redactor, map_texts
from moh.supervisor.gate.client import Answer, Client, Question


class RedactingClient(Client):
    def __init__(self, client: Client, redactor: Redactor) -> None:
        self._client, self._redactor, self._reply = client, redactor, redactor.stream()
        self._reasoning = redactor.stream()

    async def answer(self, question: Question) -> Answer:
        await trio.lowlevel.checkpoint_if_cancelled()  # Its call may have been dropped while it waited to ask.
        shown = map_texts(question, self._redactor.hide)
        # An edit of the text as it is shown would put the marker into the action, and a saved rule would hold it.
        if shown.editable != question.editable:
            shown = replace(shown, editable=None)
        if shown.always != question.always:
            shown = replace(shown, always=(), saves=())
        return await self._client.answer(shown)

    def has_message(self) -> bool:
        return self._client.has_message()

    def take_message(self) -> str | None:
        return self._client.take_message()

    async def may_go_on(self, steps: int) -> bool:
        return await self._client.may_go_on(steps)

    def show_reasoning(self, text: str) -> None:
        if text := self._reasoning.feed_text(text):
            self._client.show_reasoning(text)

    def _end_reasoning(self) -> None:
        if rest := self._reasoning.flush_text():
            self._client.show_reasoning(rest)

    def show_event(self, event: Event, line: bytes) -> None:
        self._end_reasoning()
        if rest := self._reply.flush_text():
            self._client.show_text(rest)
        self._client.show_event(event, line)

    def show_text(self, text: str) -> None:
        self._end_reasoning()
        if text := self._reply.feed_text(text):
            self._client.show_text(text)

    def show_output(self, call_id: str, text: str) -> None:
        self._client.show_output(call_id, text)  # Its capture hid the keys, before it cut anything.
