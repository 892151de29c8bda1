"""Getting a reply: retries on one route (a model at an endpoint), then the person's fallbacks in order.

Guarantees: a conversation goes only to the provider and to `fallbacks`; each change of route is an
event; no route's key appears in an event or an error made here.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import quote

import msgspec
import trio
from msgspec.structs import replace

from moh.supervisor.conversations.events import Event, Fallback, ModelCall, Retry, Usage
from moh.supervisor.providers.backend import Backend
from moh.supervisor.providers.errors import ProviderError, RequestAdjusted, Why
from moh.supervisor.providers.model import (
    ContextOverflow,
    Model,
    ModelFailure,
    ModelReply,
    ModelRequest,
    PossibleOverflow,
)
from moh.supervisor.providers.replay import Replay
from moh.supervisor.providers.services import Route, routes
from moh.supervisor.settings.values import Settings

# How many retries, and the longest wait in seconds that a service may ask for.
BRIEF = (2, 15.0)  # While a fallback is left.
PATIENT = (6, 300.0)  # On the last route.
FIRST_WAIT = 0.5
MAX_DETAIL = 600

_ADVICE = {
    Why.UNREACHABLE: "Check that the server is running and that the address is right.",
    Why.KEY: "Check {key}.",
    Why.QUOTA: "Check the account's credit and limits, or choose another model with --provider.",
    Why.NOT_FOUND: "Check the model's name and the endpoint's address.",
    Why.REDIRECTED: 'moh follows no redirect, as the key would go along. Set "baseUrl" to the final address.',
    Why.REJECTED: "Check that this model takes tool calls, or choose another with --provider.",
    Why.EFFORT: "This model takes no reasoning effort. Leave out --effort, or type `/effort default`.",
    Why.OVERFLOW: "For more room, pick a model with a larger window with --provider.",
    Why.ALLOWANCE: 'Raise the account\'s rate limit, or list other models under "fallbacks".',
    Why.SETUP: "Check the endpoint's address, HTTPS_PROXY and SSL_CERT_FILE.",
    Why.EXHAUSTED: "End a recording with a reply that has no calls.",
}
_LATER = 'Go on later with --resume, or list other models under "fallbacks".'
_OLLAMA_WINDOW = "Restart Ollama with a larger window, as in `OLLAMA_CONTEXT_LENGTH=65536 ollama serve`."


def open_model(settings: Settings, provider: str | None) -> Model:
    """Checks every route now, so that a bad fallback is not found at the moment it is needed."""
    return Router([(route, _backend(route)) for route in routes(settings, provider)])


def _backend(route: Route) -> Backend:
    if route.type == "replay":
        return Replay(route.url, route.window)
    from moh.supervisor.providers.remote import Remote  # Late: a recording needs no HTTP library.

    return Remote(route)


def _advice(route: Route, why: Why) -> str:
    if why is Why.OVERFLOW and route.is_ollama:
        return _OLLAMA_WINDOW
    return _ADVICE.get(why, _LATER).format(key=route.key_variable or 'the endpoint\'s "apiKeyEnv" or "headers"')


class Router:
    def __init__(self, routes: Sequence[tuple[Route, Backend]]) -> None:
        self._routes = list(routes)  # The one that answered last comes first: it holds the prompt cache.

    @property
    def route(self) -> str:
        return self._routes[0][0].name

    @property
    def window(self) -> int | None:
        return self._routes[0][1].window

    async def reply(
        self, request: ModelRequest, record: Callable[[Event], None], on_text: Callable[[str], None]
    ) -> ModelReply:
        failures: list[str] = []
        kind = ModelFailure
        untried = list(self._routes)  # A copy, since other requests in flight may change the order.
        while True:
            route, backend = untried.pop(0)
            last = not untried
            try:
                reply = await self._with_retries(route, backend, PATIENT if last else BRIEF, request, record, on_text)
                return replace(reply, detail=self._shown(reply.detail)) if reply.detail else reply
            except ProviderError as failure:
                why, detail = failure.why, self._shown(failure.detail)
                if failure.shorter_may_pass and kind is ModelFailure:
                    kind = PossibleOverflow
            failures.append(f"{route.name}: {why} ({detail}). {_advice(route, why)}")
            if why is Why.OVERFLOW:
                raise ContextOverflow(failures[-1])
            if why is Why.ALLOWANCE:  # A fallback is tried first, as it loses nothing.
                kind = ContextOverflow
            if last:
                raise kind("\n".join(failures))
            if self._routes[0][0] is route:
                self._routes.append(self._routes.pop(0))
            record(Fallback(route.name, untried[0][0].name, why.value, detail))

    async def _with_retries(
        self,
        route: Route,
        backend: Backend,
        patience: tuple[int, float],
        request: ModelRequest,
        record: Callable[[Event], None],
        on_text: Callable[[str], None],
    ) -> ModelReply:
        def bill(started: float, usage: Usage) -> None:
            duration = round(1000 * (trio.current_time() - started), 1)
            prices = route.prices or msgspec.UNSET
            record(ModelCall(route.endpoint, route.model, usage, duration, request.purpose, route.vendor, prices))

        tried = 0
        while True:
            try:
                return await backend.attempt(request, partial(bill, trio.current_time()), on_text)
            except RequestAdjusted as adjusted:
                record(Retry(route.name, f"{adjusted.why} ({self._shown(adjusted.detail)})", 0))
                continue
            except ProviderError as failure:
                # A stall has taken minutes already, and a local server that is down stays down.
                hopeless = failure.why is Why.STALLED or (failure.why is Why.UNREACHABLE and route.is_local)
                retries, longest = BRIEF if hopeless else patience
                wait = FIRST_WAIT * 2**tried * random.uniform(0.75, 1) if failure.wait is None else failure.wait
                if not failure.retry or tried >= retries:
                    raise
                if wait > longest:
                    raise ProviderError(failure.why, f"it asks for a wait of {wait:.0f} s; {failure.detail}") from None
                record(Retry(route.name, f"{failure.why} ({self._shown(failure.detail)})", round(wait, 2)))
            tried += 1
            await trio.sleep(wait)

    def _shown(self, detail: str) -> str:
        """One short line with no key in it. Keys go first, or the cut could leave half of one."""
        for key in sorted({key for route, _ in self._routes for key in route.secrets}, key=len, reverse=True):
            if len(key) > 3:  # A shorter one is a local server's placeholder, and part of many words.
                in_json = msgspec.json.encode(key).decode()[1:-1]
                for spelling in (in_json.replace("/", "\\/"), in_json, quote(key, safe=""), key):
                    detail = detail.replace(spelling, "[key]")
        return " ".join(detail[:MAX_DETAIL].split()).rstrip(".")

    async def aclose(self) -> None:
        for _, backend in self._routes:
            await backend.aclose()
