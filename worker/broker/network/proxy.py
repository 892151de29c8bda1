"""Going through the company's HTTP proxy (RFC 9110).

A command gets a connection to the one host that was judged. It never speaks to the proxy itself, and never
sees the proxy's password. What a name means to the proxy is the proxy's to judge.
"""

import errno
import socket
from base64 import b64encode
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import h11

from moh.worker.broker.network.streams import pump, served_by
from moh.worker.broker.syscall import Denied, failure

_MAX_HEAD, _SECONDS = 1 << 16, 30
_REPLACED = (b"host", b"connection", b"expect", b"proxy-connection", b"proxy-authorization")


class Tunnel:
    def __init__(self, url: str, host: str, port: int) -> None:
        self._target, self._port = f"[{host}]:{port}" if ":" in host else f"{host}:{port}", port
        try:
            proxy = urlsplit(url if "://" in url else f"http://{url}")
            self._address = (proxy.hostname or "").encode("idna").decode(), proxy.port or 80
            if proxy.scheme != "http" or not proxy.hostname:
                raise ValueError
        except ValueError:  # Its text may hold the password.
            raise self._denied("has no usable address", "set HTTPS_PROXY to http://[USER:PASSWORD@]HOST:PORT") from None
        login = b64encode(f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode())
        self._login = [(b"Proxy-Authorization", b"Basic " + login)] if proxy.username else []
        self._headers = [(b"Host", self._target.encode()), *self._login]

    def _denied(self, problem: str, remedy: str) -> Denied:
        return Denied(f"connecting to {self._target}: the proxy {problem}", remedy)

    def open(self) -> socket.socket:
        request = h11.Request(method="CONNECT", target=self._target, headers=self._headers)
        try:
            with socket.create_connection(self._address, _SECONDS) as sock:
                sock.sendall(h11.Connection(h11.CLIENT).send(request))
                status = _status(_head(sock))
                if 200 <= status < 300:
                    return sock.dup()
        except OSError as error:
            raise self._denied(f"failed ({error})", "check HTTPS_PROXY and HTTP_PROXY") from None
        if status == 407:
            raise self._denied(
                "wants a login (407)", "put USER:PASSWORD@ before its host in HTTPS_PROXY and HTTP_PROXY"
            )
        if self._port == 80 and status < 500:  # Many tunnel to port 443 alone.
            return served_by(self._forward)
        raise self._denied(f"answered {status}", "ask the proxy's owner, or list the host in NO_PROXY")

    def _forward(self, client: socket.socket) -> None:
        """Passes on one plain request. It is parsed and written anew, so that no second one can ride along."""
        reader, writer = h11.Connection(h11.SERVER), h11.Connection(h11.CLIENT)
        with suppress(OSError, h11.ProtocolError), client, socket.create_connection(self._address) as sock:
            while writer.our_state in (h11.IDLE, h11.SEND_BODY):
                if not isinstance(event := reader.next_event(), h11.Event):
                    reader.receive_data(client.recv(1 << 16))
                else:
                    sock.sendall(writer.send(self._aimed(event) if isinstance(event, h11.Request) else event) or b"")
            if writer.our_state is h11.CLOSED:  # The command left with no request, so no reply will come.
                return
            head = _head(sock)
            if self._login and (status := _status(head)) >= 400:  # A proxy's error page may quote the request.
                client.sendall(b"HTTP/1.1 %d \r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
            else:
                client.sendall(head)
                pump(sock, client)

    def _aimed(self, request: h11.Request) -> h11.Request:
        two_lengths = {b"content-length", b"transfer-encoding"} <= dict(request.headers).keys()
        if request.method.upper() in (b"CONNECT", b"TRACE") or not request.target.startswith(b"/") or two_lengths:
            raise failure(errno.EPROTO)
        kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _REPLACED]
        target = b"http://" + self._target.encode() + request.target
        headers = [*self._headers, *kept, (b"Connection", b"close")]
        return h11.Request(method=request.method, target=target, headers=headers)


def _head(sock: socket.socket) -> bytes:
    head = bytearray()
    while not head.endswith(b"\r\n\r\n"):  # A byte at a time: what follows is the caller's.
        if not (byte := sock.recv(1)) or len(head) > _MAX_HEAD:
            raise failure(errno.ECONNRESET)
        head += byte
    return bytes(head)


def _status(head: bytes) -> int:
    if not head[9:12].isdigit():
        raise failure(errno.EPROTO)
    return int(head[9:12])
