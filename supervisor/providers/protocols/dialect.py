"""What each wire protocol supplies, and what they share. No I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec

from moh.supervisor.conversations.events import AssistantMessage, Call, Echo, Image, ToolResult, Usage, UserMessage
from moh.supervisor.providers.backend import new_call_id
from moh.supervisor.providers.diagnosis import from_stream
from moh.supervisor.providers.efforts import nearest
from moh.supervisor.providers.errors import ProviderError, Why
from moh.supervisor.providers.model import EFFORTS, ModelReply, ModelRequest, Stop, size
from moh.supervisor.providers.protocols import stops
from moh.supervisor.providers.services import Route
from moh.supervisor.providers.sizes import CHARACTERS_PER_TOKEN, OutputLimit, history_tokens
from moh.supervisor.providers.sse import EventStream

MAX_REPLY = 8 << 20
MAX_ECHO_DEPTH = 64

Json = dict[str, Any]
Listener = Callable[[str], None]
Count = Annotated[int, msgspec.Meta(ge=0, le=10**10)] | None


class ReplyParser(ABC):
    """Builds one reply from a stream's bytes. Whatever they are, it raises only ProviderError."""

    def __init__(self, route: Route, on_text: Listener, on_reasoning: Listener | None) -> None:
        self.route = route
        self.usage: Usage | None = None
        self.stop: Stop | None = None
        self.detail = ""  # The service's words on why it stopped.
        self.from_ollama = False
        self.ended = False  # Nothing more is to come.
        self._on_text, self._on_reasoning = on_text, on_reasoning
        self._has_thought = self._new_thought = False
        self._text: list[str] = []
        self._events = EventStream()

    @abstractmethod
    def take(self, data: str) -> None:
        """Takes in one event. Raises ValueError if it makes no sense."""

    @abstractmethod
    def calls(self) -> list[Call]: ...

    @abstractmethod
    def echo(self) -> Any:
        """What the service wants back with this reply, if anything."""

    def say(self, text: str | None) -> None:
        if text:
            self._text.append(text)
            self._on_text(text)

    def think(self, text: str | None) -> None:
        if text and self._on_reasoning:
            self._on_reasoning("\n\n" + text if self._new_thought else text)
            self._has_thought, self._new_thought = True, False

    def end_thought(self) -> None:
        """Any further reasoning starts a new paragraph."""
        self._new_thought = self._has_thought

    def stop_for(self, reason: str) -> None:
        if self.stop in (None, "complete"):  # A later reason does not undo a failure.
            self.stop, self.detail = stops.meaning(reason), reason

    def estimate(self, request: ModelRequest) -> Usage:
        """For a service that counts no tokens."""
        written = size(AssistantMessage("".join(self._text), tuple(self.calls())))
        return Usage(history_tokens(request), written // CHARACTERS_PER_TOKEN)

    def feed(self, chunk: bytes) -> None:
        self._take_all(self._events.feed(chunk))

    def _take_all(self, events: list[str]) -> None:
        for data in events:
            if data == "[DONE]":
                self.ended = True
            elif not self.ended:
                try:
                    self.take(data)
                except (ValueError, RecursionError) as error:
                    raise ProviderError(Why.MALFORMED, f"{error}: {data}") from None

    def finish(self) -> ModelReply:
        if not self.stop:
            self._take_all(self._events.end())
        if not self.stop:
            stray = self._events.stray.decode(errors="replace").strip()
            if '"error"' in stray or ('"message"' in stray and '"choices"' not in stray):
                raise from_stream(stray)
            if stray:
                raise ProviderError(Why.MALFORMED, f"not an event stream: {stray}", retry=False)
            raise ProviderError(Why.BROKEN, "the stream ended before the reply did")
        text = "".join(self._text)
        if self.stop == "complete" and self.detail in stops.FOR_CALLS and not self.calls():
            self.stop = "bad_call"
        if self.stop != "complete":  # Its calls may be cut short, and its reasoning unsigned.
            message = AssistantMessage(text)
        else:
            items = self.echo()
            if _too_deep(items):
                raise ProviderError(Why.MALFORMED, f"the reply nests deeper than {MAX_ECHO_DEPTH} levels")
            # Filed under the protocol too, since an endpoint can keep its name and change its type.
            echo = Echo(self.route.name, {self.route.type: items}) if items else None
            message = AssistantMessage(text, _distinct(self.calls()), echo)
        if len(msgspec.json.encode(message)) > MAX_REPLY:
            raise ProviderError(Why.TOO_LARGE, f"the reply passed {MAX_REPLY >> 20} MB")
        return ModelReply(message, self.stop, "" if self.stop == "complete" else self.detail)


class Dialect(ABC):
    """One wire protocol. It writes requests. The messages that it gets are already fit to send: see bodies.py."""

    path: str
    id_pattern: str | None = None  # Of the call ids that the service accepts, if it cares.
    limit_field = "max_tokens"
    efforts: tuple[str, ...] = EFFORTS  # Those that the model may take. Its refusals narrow them.
    summaries = False  # Whether to ask for a summary of the reasoning, without which none is streamed.

    def __init__(self, route: Route) -> None:
        self.route = route
        self.limit = OutputLimit(route.max_output)
        self.key_header = "authorization"

    def headers(self, request: ModelRequest) -> dict[str, str]:
        """The key goes in one header only, as some services refuse two. The endpoint's own headers come last."""
        ours, theirs, key = self.own_headers(request), self.route.headers, self.route.key
        if key and not {key, f"Bearer {key}"} & set(theirs.values()):
            ours[self.key_header] = f"Bearer {key}" if self.key_header == "authorization" else key
        return ours | theirs

    def own_headers(self, request: ModelRequest) -> dict[str, str]:
        return {}

    def adapt(self, failure: ProviderError) -> bool:
        """Changes to the form that this service asks for in an error. False if there is none left to change to."""
        return False

    def effort(self, request: ModelRequest) -> str | None:
        return nearest(request.effort, self.efforts) if request.effort else None

    def wants_summary(self, request: ModelRequest) -> bool:
        return self.summaries and request.on_reasoning is not None and self.effort(request) != "none"

    def use_older_reasoning(self, sent: str, words: str) -> bool:
        """Changes to the protocol's older way to set an effort, if this refusal calls for it."""
        return False

    @abstractmethod
    def envelope(self, request: ModelRequest) -> Json:
        """The request without its history. The last field is the list that the history joins."""

    @abstractmethod
    def user(self, run: Sequence[UserMessage], after_results: bool) -> list[Json]:
        """Messages that follow one another. A later one must only add to what the earlier ones gave."""

    @abstractmethod
    def assistant(self, text: str, calls: Sequence[Call], echo: Any) -> list[Json]: ...

    @abstractmethod
    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        """The results of all the calls of one reply."""

    @abstractmethod
    def parser(self, on_text: Listener, on_reasoning: Listener | None = None) -> ReplyParser: ...


def joined_text(run: Sequence[UserMessage]) -> str:
    """For one message in place of several, since many chat templates insist that the roles take turns."""
    return "\n\n".join(message.text for message in run)


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def _distinct(calls: list[Call]) -> tuple[Call, ...]:
    """Each result is matched to its call by id, so no id may be missing or repeated."""
    by_id: dict[str, Call] = {}
    for call in calls:
        call_id = call.id if call.id and call.id not in by_id else new_call_id()
        by_id[call_id] = Call(call_id, call.name, call.arguments if call.arguments.strip() else "{}")
    return tuple(by_id.values())


def _too_deep(value: Any, room: int = MAX_ECHO_DEPTH) -> bool:
    """An echo is saved, and the log must stay readable."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room < 0 or any(_too_deep(child, room - 1) for child in children)
