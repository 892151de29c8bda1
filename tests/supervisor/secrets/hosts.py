"""Hosts that demand a secret, and a search for its value."""

import re
import socket
import ssl
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

from moh.policy.secrets import placeholder
from moh.supervisor.secrets.authority import Authority
from tests.netns import PUBLIC, Site

VALUE = "tok/9f3+Ab=c7d1e5-real-value"
SHOWN = placeholder("TOKEN")


def forms(value=VALUE):
    """The value, escaped for a URL, and the middle of its Base64 at each offset."""
    encoded = (b64encode(b"xx"[:offset] + value.encode())[4:-4] for offset in range(3))
    return [value.encode(), quote(value, safe="").encode(), *encoded]


def credential(request):
    """The token of a Bearer header, or the password of a Basic one."""
    kind, _, rest = (request.headers["Authorization"] or "").partition(" ")
    return b64decode(rest).decode().partition(":")[2] if kind == "Basic" else rest or kind


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        seen = object.__new__(_Request)  # The handler serves the connection's next request too.
        seen.__dict__ = dict(self.__dict__)
        self.server.respond(seen)
        self.close_connection |= seen.close_connection

    do_POST = do_PUT = do_HEAD = do_DELETE = do_TRACE = do_GET

    def log_message(self, *_):
        pass


class Hosts:
    """Servers that keep connections open, under an authority that the person's SSL_CERT_FILE names."""

    def __init__(self, net, place):
        self._net, self._place = net, place
        self._authority = Authority({"test", "localhost", PUBLIC})
        (place.outside / "company.pem").write_bytes(self._authority.pem)
        place.env |= {"SSL_CERT_FILE": str(place.outside / "company.pem"), "TOKEN": VALUE}

    def serve(self, pages, *names, address=PUBLIC, port=443, tls=True, certified_as=None):
        site = Site(address, pages)
        for name in names:
            self._net.names[name] = [address]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

        def choose(connection, name, _):
            connection.context = self._authority.context_for(certified_as or name or address)

        context.sni_callback = choose

        def handle(connection):
            site.connections += 1
            with context.wrap_socket(connection, server_side=True) if tls else connection as stream:
                _Request(stream, ("", 0), site)

        self._net.serve(socket.create_server((address, port), backlog=512), handle)
        return site

    def serve_stream(self, handle, name, port):
        """`handle` gets each connection once its TLS is set up."""
        self._net.names[name] = [PUBLIC]

        def secured(connection):
            with self._authority.context_for(name).wrap_socket(connection, server_side=True) as stream:
                handle(stream)

        self._net.serve(socket.create_server((PUBLIC, port)), secured)

    def assert_nothing_holds_the_value(self, *outputs, value=VALUE):
        pattern = re.compile(b"|".join(map(re.escape, forms(value))))
        files = [path for top in (self._place.moh_home, self._place.project) for path in top.rglob("*")]
        holders = [path for path in files if path.is_file() and pattern.search(path.read_bytes())]
        assert holders == []
        assert not pattern.search("".join(outputs).encode())


def guarded(page):
    """A page for those who give the value. Others are asked for it."""

    def answer(request):
        if credential(request) != VALUE:
            return 401, {"WWW-Authenticate": 'Basic realm="test"'}, "who are you?"
        return page(request) if callable(page) else page

    return answer
