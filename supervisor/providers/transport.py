"""Kept-alive HTTP connections to a service, one for each request in flight.

It uses httpcore, the layer beneath httpx, so no redirect is followed, no cookie is kept and no .netrc is read.
That also loads in a quarter of the time. Certificates are always checked. Timeouts, but for connecting, are
the caller's.
"""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from urllib.parse import SplitResult, unquote, urlsplit

import httpcore
import idna
import trio

from moh.policy.urls import DEFAULT_PORTS, as_sent
from moh.supervisor import certificates, proxies
from moh.supervisor.providers.errors import ProviderError, Why
from moh.supervisor.providers.services import Route

CONNECT_SECONDS = 10
KEEP_ALIVE_SECONDS = 90  # Longer than most steps, and shorter than a NAT's memory.
_HEADERS = {
    "user-agent": "moh",
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
}
_FAILURES = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)


class Connection:
    def __init__(self, route: Route, path: str) -> None:
        self._route, self._path = route, path
        self._opened: tuple[SplitResult, httpcore.AsyncConnectionPool] | None = None
        self._proxied = False

    def _open(self) -> tuple[SplitResult, httpcore.AsyncConnectionPool]:
        try:
            url = _in_ascii(self._route.url)
            url = url._replace(path=url.path.rstrip("/").removesuffix(self._path) + self._path)
            # Loading certificates is slow, and plain http needs none. An empty store trusts nobody.
            trusted = certificates.trusted() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        except (OSError, ValueError) as error:
            raise ProviderError(Why.SETUP, f"the address or the certificates cannot be used: {error}") from None
        try:
            proxy = self._proxy(url)
        except (OSError, ValueError):  # Not quoted: the address may hold a password.
            raise ProviderError(Why.SETUP, "the proxy variable holds no usable http:// or https:// address") from None
        self._proxied = proxy is not None
        return url, httpcore.AsyncConnectionPool(
            trusted, proxy, max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS
        )

    def _proxy(self, url: SplitResult) -> httpcore.Proxy | None:
        variables = {} if self._route.is_local else proxies.for_host(url.netloc)
        if not (address := variables.get(url.scheme) or variables.get("all")):
            return None
        if "://" not in address:
            address = f"http://{address}"
        written, proxy = urlsplit(address), _in_ascii(address)
        login = unquote(written.username or "").encode(), unquote(written.password or "").encode()
        trusted = certificates.trusted() if proxy.scheme == "https" else None
        return httpcore.Proxy(proxy.geturl(), login if any(login) else None, ssl_context=trusted)

    @asynccontextmanager
    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[tuple[int, Mapping[str, str], AsyncIterator[bytes]]]:
        """The response's status, headers and body. The connection is kept only if the body is read to its end.

        Header names are in lower case, both ways.
        """
        url, pool = self._opened = self._opened or self._open()
        sent = list({"host": url.netloc, **_HEADERS, **headers}.items())
        if body is not None:
            sent.append(("content-length", str(len(body))))
        timeout = {"timeout": {"connect": CONNECT_SECONDS}}
        try:
            request = httpcore.Request(method, url.geturl(), headers=sent, content=body, extensions=timeout)
            response = await pool.handle_async_request(request)
            received = {name.decode().lower(): value.decode(errors="replace") for name, value in response.headers}
            chunks = response.aiter_stream()
            try:
                yield response.status, received, chunks
            finally:
                with trio.CancelScope(shield=True), suppress(*_FAILURES):
                    await response.aclose()
                    async for _ in chunks:  # Once closed it fails at once, which unwinds httpcore's nested generators.
                        pass
        except UnicodeError as error:
            raise ProviderError(Why.SETUP, f"a host name is not valid: {error}") from None
        except _FAILURES as error:
            way = " through the proxy" if self._proxied else ""
            raise _provider_error(error, f"{url.scheme}://{url.netloc}{way}") from None

    async def aclose(self) -> None:
        if self._opened:
            await self._opened[1].aclose()


def _in_ascii(address: str) -> SplitResult:
    """An http or https address as it is sent, without any login. Raises ValueError."""
    url = urlsplit(address.strip())
    if url.scheme not in DEFAULT_PORTS or not (host := url.hostname):
        raise ValueError("it is not an http:// or https:// address")
    if not host.isascii() or host.startswith("xn--"):  # Encoding also checks a name that is encoded already.
        host = idna.encode(host).decode()
    if ":" in host:
        host = f"[{host}]"
    if url.port not in (None, DEFAULT_PORTS[url.scheme]):
        host = f"{host}:{url.port}"
    path, _, query = as_sent(url.geturl()).partition("?")
    return SplitResult(url.scheme, host, path, query, "")


def _provider_error(error: Exception, origin: str) -> ProviderError:
    cause: BaseException = error
    while deeper := cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else _beneath(cause):
        cause = deeper
    if isinstance(error, httpcore.ConnectTimeout):
        return ProviderError(Why.UNREACHABLE, f"{origin}: no answer in {CONNECT_SECONDS} s")
    detail = f"{origin}: {(isinstance(cause, OSError) and cause.strerror) or str(error) or 'closed'}"
    if isinstance(error, httpcore.ProxyError):
        return ProviderError(Why.UNREACHABLE, f"{origin}: {error}", retry=str(error).startswith("5"))
    if not isinstance(error, httpcore.ConnectError):
        return ProviderError(Why.BROKEN, detail)
    return ProviderError(
        Why.SETUP if type(cause) in (ssl.SSLError, ssl.SSLCertVerificationError) else Why.UNREACHABLE, detail
    )


def _beneath(error: BaseException) -> BaseException | None:
    """httpcore's own errors have no text; the reason is the system's error that they were raised from."""
    return error.__cause__ or (None if isinstance(error, OSError) else error.__context__)
