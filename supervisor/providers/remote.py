"""One attempt at a reply from a service over HTTP."""

import re
from collections.abc import AsyncIterator, Callable
from importlib import import_module

import trio

from moh.supervisor.conversations.events import Usage
from moh.supervisor.providers.bodies import Bodies
from moh.supervisor.providers.model import Reply, Request
from moh.supervisor.providers.protocols.dialect import Assembly, Dialect
from moh.supervisor.providers.services import Route
from moh.supervisor.providers.transport import Connection
from moh.supervisor.providers.trouble import Trouble, Why, from_response

STALL_SECONDS = 300
LOCAL_STALL_SECONDS = 900  # A server on a CPU is silent for as long as it reads the prompt.
MAX_SECONDS = 3600  # Keep-alive comments alone must not hold a turn for ever.
USAGE_SECONDS = 5  # Usage may follow the stop reason.
CLOSE_SECONDS = 0.1  # After the last event only the connection's reuse is at stake.
MAX_ERROR_BODY = 64 << 10

_PROTOCOLS = {"openai-compat": "chat.Chat", "openai": "responses.Responses", "anthropic": "messages.Messages"}
_STALE_ECHO = r"bound to a different conversation|signature|encrypted.content|not persisted|required 'reasoning' item"


def dialect_of(route: Route) -> Dialect:
    module, name = _PROTOCOLS[route.type].split(".")
    dialect: Dialect = getattr(import_module(f"moh.supervisor.providers.protocols.{module}"), name)(route)
    return dialect


class Remote:
    def __init__(self, route: Route) -> None:
        self._dialect = dialect_of(route)
        self._bodies = Bodies(self._dialect)
        self._connection = Connection(route, self._dialect.path, self._dialect.headers())
        self._stall = LOCAL_STALL_SECONDS if route.is_local else STALL_SECONDS

    async def attempt(
        self, request: Request, on_usage: Callable[[Usage], None], on_text: Callable[[str], None]
    ) -> Reply:
        assembly = self._dialect.assembly(on_text)
        try:
            await self._exchange(self._bodies.encode(request), assembly)
            return assembly.finish()
        except Trouble as trouble:
            if self._leave_out(trouble, request):
                raise Trouble(trouble.why, trouble.detail, retry=True, wait=0) from None
            raise
        finally:
            if assembly.usage or assembly.stop:
                on_usage(assembly.usage or Usage())

    def _leave_out(self, trouble: Trouble, request: Request) -> bool:
        """Drops the part of the history that the service will not take, or it would refuse every later request too."""
        if trouble.why not in (Why.REJECTED, Why.NOT_FOUND, Why.SERVER):
            return False
        if re.search(_STALE_ECHO, trouble.detail, re.IGNORECASE) and self._bodies.leave_out_echoes(request):
            return True
        # No two servers refuse an image in the same words, and some use 404 or 500.
        suspect = trouble.why is Why.REJECTED or "image" in trouble.detail.lower()
        return suspect and self._bodies.leave_out_images(request)

    async def _exchange(self, body: bytes, assembly: Assembly) -> None:
        started = trio.current_time()
        try:
            with trio.move_on_after(self._stall) as scope:
                async with self._connection.post(body) as (status, headers, chunks):
                    if not 200 <= status < 300:
                        raise from_response(status, headers, await _error_body(chunks))
                    async for chunk in chunks:
                        assembly.feed(chunk)
                        patience = CLOSE_SECONDS if assembly.ended else USAGE_SECONDS if assembly.stop else self._stall
                        limit = scope.deadline if assembly.ended else started + MAX_SECONDS
                        scope.deadline = min(trio.current_time() + patience, limit)
        except Trouble as trouble:
            if trouble.why is not Why.BROKEN or not assembly.stop:
                raise
        if scope.cancelled_caught and not (assembly.stop or assembly.ended):
            raise Trouble(Why.STALLED, f"no whole reply after {trio.current_time() - started:.0f} s")

    async def aclose(self) -> None:
        await self._connection.aclose()


async def _error_body(chunks: AsyncIterator[bytes]) -> str:
    body = b""
    with trio.move_on_after(USAGE_SECONDS):
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_ERROR_BODY:
                break
    return body[:MAX_ERROR_BODY].decode(errors="replace")
