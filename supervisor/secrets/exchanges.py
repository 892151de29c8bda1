"""The requests and replies of one connection. Each is parsed and written anew, so that none can ride in another."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import h11
import trio

from moh.policy.secrets import Site
from moh.supervisor.secrets.replies import Incoming, UnreadableReply
from moh.supervisor.secrets.requests import Outgoing
from moh.supervisor.secrets.vault import Secret
from moh.supervisor.secrets.wire import Wire, relay

Tell = Callable[[str, str], None]  # What was held back, and how to allow it.

_MAX_HEAD = 1 << 17
_DRAIN_SECONDS = 30


class _Peer:
    """A wire that speaks HTTP."""

    def __init__(self, wire: Wire, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.wire, self.http = wire, h11.Connection(role, _MAX_HEAD)

    async def next_event(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.wire.receive())
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        return event

    async def send(self, event: h11.Event) -> None:
        if not isinstance(event, h11.Data) or event.data:  # An empty chunk would end the body.
            await self.wire.send(self.http.send(event) or b"")

    @property
    def states(self) -> set[object]:
        return {self.http.our_state, self.http.their_state}


class Exchanges:
    def __init__(
        self, command: Wire, server: Wire, site: Site, secrets: list[Secret], unfit: str | None, tell: Tell
    ) -> None:
        self._command, self._server = _Peer(command, h11.SERVER), _Peer(server, h11.CLIENT)
        self._site, self._tell = site, tell
        self._prepare = partial(Outgoing, dialled=site, secrets=secrets, unfit=unfit, withheld=self._withheld)
        self._incoming: Incoming | None = None

    def _withheld(self, secret: Secret, why: str) -> None:
        what = f"sending the secret {secret.name} to {self._site}, as {why}. The host got the placeholder"
        self._tell(what, "change the request, or ask the person to widen `secrets` in the settings")

    async def run(self) -> None:
        try:
            await self._exchange()
            while self._command.states | self._server.states == {h11.DONE}:
                self._command.http.start_next_cycle()
                self._server.http.start_next_cycle()
                await self._exchange()
        finally:
            http = self._command.http
            if http.our_state is h11.SEND_BODY and http.their_http_version == b"1.0":
                self._command.wire.reset_on_close()  # A plain close would pass for the reply's end.
        if self._incoming and self._server.states == {h11.SWITCHED_PROTOCOL}:
            command, server = self._command, self._server
            async with trio.open_nursery() as nursery:
                nursery.start_soon(relay, command.wire, server.wire, command.http.trailing_data[0])
                await relay(
                    server.wire, command.wire, server.http.trailing_data[0], self._incoming.scrubber.require_clean
                )
                nursery.cancel_scope.cancel()
        self._command.wire.finish()
        if self._command.http.their_state is h11.SEND_BODY:
            with trio.move_on_after(_DRAIN_SECONDS):
                await self._command.wire.drain()

    async def _exchange(self) -> None:
        """Both sides are read throughout, to notice either one hanging up."""
        self._incoming, until_replied = None, trio.CancelScope()

        async def attend_to_command() -> None:
            await self._pass_request()
            with until_replied:
                await self._notice_hang_up()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(attend_to_command)
            await self._pass_reply()
            until_replied.cancel()
            if h11.MUST_CLOSE in self._server.states:
                nursery.cancel_scope.cancel()

    async def _notice_hang_up(self) -> None:
        if data := await self._command.wire.receive():
            self._command.http.receive_data(data)  # The next request, sent early.
        elif self._command.wire.has_tls:
            raise ConnectionResetError
        else:  # It may have closed only its half, and still want the reply.
            self._server.wire.finish()

    async def _pass_request(self) -> None:
        event: h11.Event | None = None
        while not isinstance(event, h11.EndOfMessage):
            if isinstance(event := await self._command.next_event(), h11.Request):
                if self._server.http.their_state is not h11.IDLE:  # It spoke unasked, as some do before they hang up.
                    raise ConnectionResetError
                outgoing = self._prepare(event)
                event, self._incoming = outgoing.request, Incoming(outgoing)
            # A server that has heard enough may stop reading, and its reply must still get through.
            with suppress(ConnectionError, ssl.SSLEOFError):
                await self._server.send(event)

    async def _pass_reply(self) -> None:
        while self._server.http.their_state in (h11.IDLE, h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = await self._next_of_reply()
                if self._incoming is None:
                    raise ConnectionResetError
                for cleaned in self._incoming.passed_on(event):
                    await self._command.send(cleaned)
            except UnreadableReply as unreadable:
                problem, remedy = unreadable.args
                self._tell(f"a reply from {self._site}, a secret's host, as {problem}", remedy)
                raise ConnectionAbortedError from None

    async def _next_of_reply(self) -> h11.Event:
        try:
            return await self._server.next_event()
        except h11.RemoteProtocolError:
            _, has_hung_up = self._server.http.trailing_data
            if has_hung_up:
                raise
            raise UnreadableReply("it is not valid HTTP", "have the host mend its reply") from None
