"""Tunnelling through the company's HTTP proxy (RFC 9110, CONNECT)."""

import errno
import socket

from moh.worker.warden.calls import Bar, failure

_MAX_HEAD, _SECONDS = 1 << 14, 30


def tunnel(url: str, host: str, port: int) -> socket.socket:
    from base64 import b64encode
    from urllib.parse import unquote, urlsplit

    proxy = urlsplit(url if "://" in url else f"http://{url}")
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if proxy.scheme != "http" or not proxy.hostname:
        raise Bar(f"connecting to {target}: the proxy is not an http:// one", "set HTTPS_PROXY to an http:// proxy")
    request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.username:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        request += f"Proxy-Authorization: Basic {b64encode(credentials.encode()).decode()}\r\n"
    try:
        sock = socket.create_connection((proxy.hostname, proxy.port or 80), _SECONDS)
    except OSError as error:
        raise Bar(f"connecting to {target}: the proxy is unreachable ({error})", "check HTTPS_PROXY") from None
    try:
        sock.sendall(f"{request}\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n"):  # A byte at a time: what follows is the caller's.
            if not (byte := sock.recv(1)) or len(head) > _MAX_HEAD:
                raise failure(errno.ECONNRESET)
            head += byte
        if not (status := head[9:12].decode(errors="replace")).startswith("2"):
            raise Bar(f"connecting to {target}: the proxy answered {status}", "ask its owner, or list it in NO_PROXY")
    except OSError:
        sock.close()
        raise
    return sock
