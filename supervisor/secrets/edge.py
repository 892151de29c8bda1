"""The network's edge: it stands between a command and a secret's host, on a connection that the gate has allowed.

Guarantees: a value is written only to a server whose certificate was verified for the dialled host, or that was
reached directly at a private address; and never to a server of the conversation's own.
Does not: keep the host from doing with the value, or with its rights, what a request asks.
"""

import re
import socket
import ssl
import zlib
from collections.abc import Container
from contextlib import closing, suppress

import h11
import trio

from moh.policy.addresses import Scope, parse_host, scope_of
from moh.policy.secrets import Site
from moh.supervisor import certificates
from moh.supervisor.secrets.authority import Authority
from moh.supervisor.secrets.exchanges import Exchanges, Tell
from moh.supervisor.secrets.vault import Secret, Vault
from moh.supervisor.secrets.wire import Wire, relay

MAX_CONNECTIONS = 256
_HANDSHAKE_SECONDS = 30
_TLS_HANDSHAKE = b"\x16\x03"
_REQUEST_LINE = re.compile(rb"[A-Za-z-]+ (?:\S+ HTTP/1\.|/\S*\Z)")  # A long one may come in parts.
_TRUST_IT = "add its authority to the system's store, or name it in SSL_CERT_FILE before moh starts"
# Their texts can quote a request, so they are never shown.
_BROKEN = (OSError, ValueError, zlib.error, h11.ProtocolError, trio.TooSlowError)


class Edge:
    def __init__(self, vault: Vault, authority: Authority, extra_trust: str) -> None:
        """`extra_trust` holds the certificates that the person's variables name for one tool or another."""
        self._vault, self._authority, self._extra_trust = vault, authority, extra_trust
        self._verifiers: dict[tuple[str, ...], ssl.SSLContext] = {}
        self._open = 0

    async def serve(
        self, ends: tuple[socket.socket, socket.socket], site: Site, direct: bool, own_ports: Container[int], tell: Tell
    ) -> None:
        """`ends` lead to the command and to the server, and are closed here. `direct` says that no proxy is between."""
        self._open += 1
        try:
            with closing(Wire(ends[0])) as command, closing(Wire(ends[1])) as server:
                if self._open > MAX_CONNECTIONS:
                    tell(f"over {MAX_CONNECTIONS} connections at once to secrets' hosts", "open fewer")
                else:
                    await self._serve(command, server, site, direct, own_ports, tell)
        except* _BROKEN:
            pass  # The command sees its connection end, as it would outside.
        finally:
            self._open -= 1

    async def _serve(
        self, command: Wire, server: Wire, site: Site, direct: bool, own_ports: Container[int], tell: Tell
    ) -> None:
        secrets = self._vault.meant_for(site.host, site.port)
        here, there = (parse_host(end[0])[0] for end in (server.sock.getsockname(), server.sock.getpeername()))
        is_own = direct and (here == there or scope_of(there) is Scope.LOOPBACK) and site.port in own_ports
        opening = await _opening(command, server)
        if is_own:
            tell(f"sending a secret to {site}, where a command has had a server", "give that server another port")
        elif opening.startswith(_TLS_HANDSHAKE):
            names = (each for secret in secrets for each in secret.audience.sites if each.covers(site.host, site.port))
            site = Site(next(names, site).host, site.port)  # So that `localhost` is verified as a name.
            if not await self._start_tls(command, server, site, secrets, tell):
                return
            if _REQUEST_LINE.match(await _opening(command, server)):
                await Exchanges(command, server, site, secrets, None, tell).run()
                return
        elif _REQUEST_LINE.match(opening):
            is_private = direct and scope_of(there) is not Scope.PUBLIC  # The gate opens those only by a rule.
            unfit = None if is_private else "the connection has no TLS; use https://"
            await Exchanges(command, server, site, secrets, unfit, tell).run()
            return
        async with trio.open_nursery() as nursery:  # Another protocol, such as ssh, gets no value.
            nursery.start_soon(relay, command, server)
            nursery.start_soon(relay, server, command)

    async def _start_tls(self, command: Wire, server: Wire, site: Site, secrets: list[Secret], tell: Tell) -> bool:
        """The command is answered only once the real server has proved itself."""
        with trio.fail_after(_HANDSHAKE_SECONDS):
            try:
                await server.start_tls(self._verifier(secrets), site.host)
            except (ssl.SSLError, FileNotFoundError) as error:
                why = getattr(error, "verify_message", None) or error.strerror
                tell(f"connecting to {site}, a secret's host, whose TLS failed: {why}", _TRUST_IT)
                return False
            await command.start_tls(self._authority.context_for(site.host))
        return True

    def _verifier(self, secrets: list[Secret]) -> ssl.SSLContext:
        files = tuple(dict.fromkeys(path for secret in secrets for path in secret.authorities))
        if files not in self._verifiers:
            context = certificates.trusted()
            if more := self._extra_trust + certificates.read_all(files):
                context.load_verify_locations(cadata=more)
            context.set_alpn_protocols(["http/1.1"])
            self._verifiers[files] = context
        return self._verifiers[files]


async def _opening(command: Wire, server: Wire) -> bytes:
    """The command's first bytes, which stay unread. Nothing, if the server speaks first."""
    opening = b""
    async with trio.open_nursery() as nursery:

        async def wait_for(wire: Wire) -> None:
            nonlocal opening
            with suppress(OSError):
                if (data := await wire.peek()) and wire is command:
                    opening = data
            nursery.cancel_scope.cancel()

        nursery.start_soon(wait_for, command)
        nursery.start_soon(wait_for, server)
    return opening
