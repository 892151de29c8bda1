"""One attempt at a reply from a service over HTTP. Several may be under way at once."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from copy import deepcopy
from importlib import import_module

import trio
from msgspec.structs import replace

from moh.supervisor.conversations.events import Usage
from moh.supervisor.providers import sizes
from moh.supervisor.providers.diagnosis import from_response
from moh.supervisor.providers.errors import ProviderError, RequestAdjusted, Why
from moh.supervisor.providers.model import ModelReply, ModelRequest
from moh.supervisor.providers.negotiation import Negotiation
from moh.supervisor.providers.protocols.dialect import Dialect, ReplyParser
from moh.supervisor.providers.services import Route
from moh.supervisor.providers.transport import CONNECT_SECONDS, Connection
from moh.supervisor.providers.windows import Window

STALL_SECONDS = 300
LOCAL_STALL_SECONDS = 900  # A server on a CPU is silent for as long as it reads the prompt.
MAX_SECONDS = 3600  # Keep-alive comments alone must not hold a turn for ever.
USAGE_SECONDS = 5  # Usage may follow the stop reason.
CLOSE_SECONDS = 0.1  # After the last event only the connection's reuse is at stake.
MAX_ERROR_BODY = 64 << 10
REPORT_SECONDS = 2  # For a server to say what window it has.
MOST_CONVERSATIONS = 32  # Whose encoded history is kept.

_PROTOCOLS = {
    "openai-compat": "chat.Chat",
    "openai": "responses.Responses",
    "anthropic": "messages.Messages",
    "ollama": "ollama.Ollama",
}


def dialect_of(route: Route) -> Dialect:
    """Imports only the protocol that the route speaks, since each takes milliseconds to load."""
    module, name = _PROTOCOLS[route.type].split(".")
    dialect: Dialect = getattr(import_module(f"moh.supervisor.providers.protocols.{module}"), name)(route)
    return dialect


class Remote:
    def __init__(self, route: Route) -> None:
        self._use_route(route)
        self._stall = LOCAL_STALL_SECONDS if route.is_local else STALL_SECONDS
        self._is_ollama, self._probed_ollama = route.is_ollama, False
        self._probing = trio.Lock()
        self._window, self._asked_window = Window(route), False
        self._server = ""  # As its responses name it.

    def _use_route(self, route: Route) -> None:
        self._dialect = dialect_of(route)  # The one that was last answered.
        self._negotiations: dict[str, Negotiation] = {}  # By conversation, the least recently used first.
        self._connection = Connection(route, self._dialect.path)

    @property
    def window(self) -> int | None:
        return self._window.tokens

    def _negotiation(self, conversation: str) -> Negotiation:
        """Each conversation has its own, so that none's failure changes another's request in flight."""
        negotiation = self._negotiations.pop(conversation, None)
        if negotiation is None:
            dialect = deepcopy(self._dialect)  # It starts from what the service is known to take.
            dialect.limit.restore()
            negotiation = Negotiation(dialect, cuts_silently=self._is_ollama and dialect.route.type != "ollama")
        self._negotiations[conversation] = negotiation
        if len(self._negotiations) > MOST_CONVERSATIONS:
            del self._negotiations[next(iter(self._negotiations))]
        return negotiation

    async def attempt(
        self, request: ModelRequest, on_usage: Callable[[Usage], None], on_text: Callable[[str], None]
    ) -> ModelReply:
        if self._is_ollama:
            async with self._probing:
                if not self._probed_ollama:
                    await self._probe_ollama(request)
        negotiation = self._negotiation(request.conversation)
        dialect = negotiation.dialect
        body, parser = negotiation.bodies.encode(request), dialect.parser(on_text, request.on_reasoning)
        try:
            await self._exchange(dialect.headers(request), body, parser)
            reply = negotiation.checked_reply(request, parser)
        except ProviderError as failure:
            diagnosed = negotiation.diagnose(failure, request, len(body))
            if diagnosed.why is Why.OVERFLOW and not isinstance(diagnosed, RequestAdjusted):
                self._window.take_overflow(failure.detail)
            raise diagnosed from None
        finally:
            if parser.usage or parser.stop:
                on_usage(parser.usage or Usage())
        if dialect.route == self._dialect.route:
            self._dialect = dialect
        negotiation.watch_for_blanks(reply, request, len(body))
        if not self._asked_window:
            await self._ask_window(dialect.headers(request))
        return reply

    async def _probe_ollama(self, request: ModelRequest) -> None:
        """Switches to Ollama's own protocol. An old Ollama, or one behind a gateway, is watched for cut prompts."""
        native = replace(_at_root(self._dialect.route), type="ollama")
        if sizes.ollama_can_refuse(await _get(native, "/api/version", self._dialect.headers(request))):
            await self._connection.aclose()
            self._use_route(native)
        self._negotiations.clear()
        self._probed_ollama = True

    async def _ask_window(self, headers: dict[str, str]) -> None:
        """After the first reply, since a server knows the window only once it has loaded the model."""
        self._asked_window = True
        if path := self._window.report_path(self._server, is_ollama=self._is_ollama):
            with trio.move_on_after(REPORT_SECONDS), suppress(ProviderError):
                self._window.take_report(await _get(_at_root(self._dialect.route), path, headers))

    async def _exchange(self, ours: dict[str, str], body: bytes, parser: ReplyParser) -> None:
        started, known_as_ollama = trio.current_time(), self._is_ollama
        try:
            with trio.move_on_after(self._stall) as scope:
                async with self._connection.send("POST", ours, body) as (status, headers, chunks):
                    self._server = headers.get("server", "")
                    self._window.look_up()
                    if not 200 <= status < 300:
                        raise from_response(status, headers, await _short_body(chunks))
                    async for chunk in chunks:
                        parser.feed(chunk)
                        if parser.from_ollama and not known_as_ollama:
                            self._is_ollama = True
                            raise RequestAdjusted(
                                Why.UNCHECKED, "the server is Ollama, which cuts a long one unless told not to"
                            )
                        patience = CLOSE_SECONDS if parser.ended else USAGE_SECONDS if parser.stop else self._stall
                        limit = scope.deadline if parser.ended else started + MAX_SECONDS
                        scope.deadline = min(trio.current_time() + patience, limit)
        except ProviderError as failure:
            if failure.why is not Why.BROKEN or not parser.stop:
                raise
        if scope.cancelled_caught and not (parser.stop or parser.ended):
            raise ProviderError(Why.STALLED, f"no whole reply after {trio.current_time() - started:.0f} s")

    async def aclose(self) -> None:
        await self._connection.aclose()


def _at_root(route: Route) -> Route:
    return replace(route, url=re.sub(r"(/v1(/[a-z/]*)?|/)$", "", route.url.strip()))


async def _get(route: Route, path: str, headers: dict[str, str]) -> str:
    """Empty if the server hangs up, as a gateway may on a path that it does not serve."""
    try:
        with trio.move_on_after(2 * CONNECT_SECONDS):
            async with aclosing(Connection(route, path)) as connection, connection.send("GET", headers) as response:
                return await _short_body(response[2])
    except ProviderError as failure:
        if failure.why is not Why.BROKEN:
            raise
    return ""


async def _short_body(chunks: AsyncIterator[bytes]) -> str:
    body = b""
    with trio.move_on_after(USAGE_SECONDS):
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_ERROR_BODY:
                break
    return body[:MAX_ERROR_BODY].decode(errors="replace")
