"""A small internet for one test: a network namespace with no route out, and its own name server and /etc/hosts.

The test's thread moves in, so every socket, thread and process that it then starts is inside, moh included.

    from tests.netns import PUBLIC, net  # The fixture; a conftest.py may import it for a whole folder.

    def test_page(net, place):
        site = net.web(PUBLIC, name="docs.test", pages={"/": "<h1>Hello</h1>"})
        assert "Hello" in place.exec("curl http://docs.test/").stdout
        assert site.paths == ["/"]
"""

import fcntl
import os
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler

import pytest

from moh.worker.confine import kernel

# All are on the namespace's loopback. Only their numbers make them public or private.
PUBLIC, PUBLIC_2, PUBLIC_6 = "203.0.114.1", "203.0.114.2", "2a0f:ffff::1"
PRIVATE, PRIVATE_6, NAME_SERVER = "192.168.7.1", "fd00:7::1", "192.168.7.53"

_SIOCSIFFLAGS, _SIOCSIFADDR, _CLONE_FS = 0x8914, 0x8916, 0x200
_NSSWITCH = "passwd: files\ngroup: files\nhosts: files dns\n"


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Site:
    """`pages` maps a path to an HTML text, to (status, headers, body), or to a function of the request that returns
    one of these, or None if it has answered by itself. With no pages, every path answers with the site's address."""

    def __init__(self, address, pages):
        self.address, self.pages, self.port = address, pages, None
        self.connections = 0  # Also those that sent nothing.
        self.requests = []  # Each has .command, .path, .headers and .body.

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def respond(self, request):
        request.body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append(request)
        missing = (404, {}, "no such page") if self.pages else f"hello from {self.address}\n"
        page = self.pages.get(request.path.partition("?")[0], missing)
        if (page := page(request) if callable(page) else page) is None:
            return
        status, headers, body = page if isinstance(page, tuple) else (200, {}, page)
        body = body.encode() if isinstance(body, str) else body
        request.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(body), **headers}.items():
            request.send_header(name, str(value))
        request.end_headers()
        if request.command != "HEAD":
            request.wfile.write(body)


class _Request(BaseHTTPRequestHandler):
    """One for each connection, which HTTP/1.0 closes after one request."""

    def do_GET(self):
        self.server.respond(self)

    do_POST = do_PUT = do_HEAD = do_OPTIONS = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Network:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.names = {}  # The name server's records: a list of addresses, or a function that returns one.
        self.lookups = []  # Every name that it was asked for.
        with socket.socket() as v4, socket.socket(socket.AF_INET6) as v6:
            fcntl.ioctl(v4, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))
            for number, address in enumerate((PUBLIC, PUBLIC_2, PRIVATE, NAME_SERVER)):
                alias = struct.pack("16sH2x4s16x", b"lo:%d" % number, socket.AF_INET, socket.inet_aton(address))
                fcntl.ioctl(v4, _SIOCSIFADDR, alias)
            for address in (PUBLIC_6, PRIVATE_6):
                fcntl.ioctl(v6, _SIOCSIFADDR, struct.pack("16sIi", socket.inet_pton(v6.family, address), 128, 1))
        self.hosts()
        (folder / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        (folder / "nsswitch.conf").write_text(_NSSWITCH)
        for name in ("hosts", "resolv.conf", "nsswitch.conf"):
            kernel.attach_mount(kernel.clone_mount(folder / name, read_only=True), os.path.realpath(f"/etc/{name}"))
        names = socket.socket(type=socket.SOCK_DGRAM)
        names.bind((NAME_SERVER, 53))
        self._until_closed(names, lambda: names.sendto(*self._answer(*names.recvfrom(512))))

    def hosts(self, *lines):
        """Sets what /etc/hosts holds beside localhost."""
        own = [f"127.0.0.1 localhost {socket.gethostname()}", "::1 localhost"]
        (self._folder / "hosts").write_text("\n".join([*own, *lines, ""]))

    def serve(self, listener, handle):
        """Calls `handle` with each connection, in a thread of its own, until the test ends."""

        def attend(connection):
            with suppress(OSError), connection:
                handle(connection)

        def accept():
            threading.Thread(target=attend, args=(listener.accept()[0],), daemon=True).start()

        self._until_closed(listener, accept)

    def web(self, address, port=80, *, name=None, pages=None, tls=False):
        """An HTTP server, which `name` then resolves to. With `tls`, clients must trust `self.certificate`."""
        site, context = Site(address, pages or {}), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if name:
            self.names.setdefault(name, []).append(address)
        if tls:
            self.certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
            request = f"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -addext"
            options = [f"subjectAltName=DNS:{name}", "-out", self.certificate, "-keyout", key]
            subprocess.run([*request.split(), *options], check=True, capture_output=True)
            context.load_cert_chain(self.certificate, key)

        def handle(connection):
            site.connections += 1
            with context.wrap_socket(connection, server_side=True) if tls else connection as stream:
                _Request(stream, ("", 0), site)

        listener = socket.create_server((address, port), family=family(address), backlog=4096)
        site.port = listener.getsockname()[1]
        self.serve(listener, handle)
        return site

    def _until_closed(self, sock, step):
        closing = threading.Event()

        def repeat():
            with sock:
                while not closing.is_set():
                    with suppress(OSError):
                        step()

        def close():
            closing.set()
            with suppress(OSError):  # Wakes the thread, whatever it reports.
                sock.shutdown(socket.SHUT_RDWR)
            thread.join()

        (thread := threading.Thread(target=repeat, daemon=True)).start()
        self._stack.callback(close)

    def _answer(self, query, client):
        if not query:
            raise ConnectionAbortedError
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode().lower())
            at += 1 + size
        self.lookups.append(name := ".".join(labels))
        kind, known = int.from_bytes(query[at + 1 : at + 3]), self.names.get(name, [])
        wanted = {1: socket.AF_INET, 28: socket.AF_INET6}.get(kind)
        addresses = known() if callable(known) else known
        found = [socket.inet_pton(wanted, each) for each in addresses if family(each) == wanted]
        header = query[:2] + struct.pack("!5H", 0x8180 if name in self.names else 0x8183, 1, len(found), 0, 0)
        records = b"".join(struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(each)) + each for each in found)
        return header + query[12 : at + 5] + records, client


def come_back(namespaces, folder):
    kernel.unshare(_CLONE_FS)  # A thread that shares its working folder with others cannot change its mounts.
    for fd in namespaces:
        kernel.setns(fd)
        os.close(fd)
    os.chdir(folder)


@pytest.fixture
def net(scratch):
    namespaces = [os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in ("net", "mnt")]
    try:
        kernel.unshare(kernel.CLONE_NEWNET | kernel.CLONE_NEWNS)
    except PermissionError:
        pytest.skip("making a network namespace takes root")
    with ExitStack() as stack:
        stack.callback(come_back, namespaces, os.getcwd())
        kernel.mount("none", "/", kernel.MS_REC | kernel.MS_PRIVATE)
        (folder := scratch / "network").mkdir()
        yield Network(folder, stack)
