"""Through the edge, a transfer ends as it would outside: whole, or visibly broken."""

import gzip
import os
import socket
import struct
import threading

import pytest

from moh.supervisor.secrets.edge import MAX_CONNECTIONS
from moh.supervisor.secrets.wire import Wire
from tests.netns import PRIVATE
from tests.supervisor.secrets.hosts import VALUE, Hosts

FLAGS = ("--secret=TOKEN=api.test,plain.test", "--allow=net:plain.test")
GZIP = {"Content-Encoding": "gzip"}


def raw(reply, *, reset=False, hold=False):
    def answer(request):
        request.wfile.write(reply)
        request.close_connection = not hold
        if reset:
            request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(request.connection.detach())

    return answer


def serve(net, place, pages):
    hosts = Hosts(net, place)
    hosts.serve(pages, "api.test")
    hosts.serve(pages, "plain.test", address=PRIVATE, port=80, tls=False)
    return hosts


def test_a_body_does_not_wait_for_its_head_to_be_acknowledged():
    with socket.socket() as sock:
        assert Wire(sock).sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_reply_that_breaks_off_does_not_look_whole(net, place):
    pages = {
        "/gzip": raw(b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(os.urandom(999))[:500]),
        "/reset": raw(b"HTTP/1.0 200 OK\r\n\r\n" + VALUE[:-1].encode(), reset=True),
        "/short": raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nabc"),
        "/junk": raw(b"\0junk\r\n\r\n"),
    }
    serve(net, place, pages)
    script = f"""for page in {" ".join(pages)}; do for version in --http1.0 --http1.1; do
        curl -s --compressed $version -o /dev/null http://plain.test$page && echo $page $version; done; done"""
    done = place.exec(script, *FLAGS)
    assert done.stdout == ""
    assert "is not valid HTTP" in done.stderr


def test_a_file_that_is_stored_compressed_arrives_as_it_is_unless_it_holds_the_value(net, place):
    packed, head = gzip.compress(os.urandom(1 << 20)), b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
    bytewise = b"".join(b"1\r\n%c\r\n" % byte for byte in gzip.compress(f"<{VALUE}>".encode(), 0))
    pages = {
        "/file": (200, GZIP, packed),
        "/even": (200, GZIP, gzip.compress(bytes(1 << 18))),
        "/mislabelled": (200, {"Content-Encoding": "UTF-8"}, "text"),
        "/value": raw(head + b"Content-Encoding: gzip\r\n\r\n" + bytewise + b"0\r\n\r\n"),
    }
    serve(net, place, pages)
    done = place.exec(
        """curl -sS -O https://api.test/file; curl -sS https://api.test/mislabelled
        curl -sS --compressed -O https://api.test/even && curl -s -O https://api.test/value || echo " $?" """,
        *FLAGS,
    )
    assert (place.project / "file").read_bytes() == packed
    assert done.stdout.split() == ["text", "18"] and "curl:" not in done.stderr
    assert (place.project / "value").read_bytes().endswith(b"<")


@pytest.mark.slow
def test_a_request_that_is_given_up_frees_its_connection(net, place):
    over = threading.Event()
    serve(net, place, {"/hang": lambda _: over.wait(60) and None, "/": "ok"})
    place.write(
        "client.py",
        f"""import http.client, ssl
context = ssl.create_default_context()
for path in ["/hang"] * {MAX_CONNECTIONS} + ["/"]:
    connection = http.client.HTTPSConnection("api.test", context=context); connection.request("GET", path)
print(connection.getresponse().read())""",
    )
    done = place.exec("python3 client.py", *FLAGS)
    over.set()
    assert done.stdout == "b'ok'\n", done.stderr


def test_an_upload_that_is_refused_early_gets_the_refusal(net, place):
    def refuse(stream):
        stream.recv(999)
        stream.sendall(b"HTTP/1.1 413 Too large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        while stream.recv(1 << 16):
            pass

    Hosts(net, place).serve_stream(refuse, "api.test", 443)
    upload = "c = http.client.HTTPSConnection('api.test'); c.request('PUT', '/', bytes(30 << 20))"
    done = place.exec(f'python3 -c "import http.client; {upload}; print(c.getresponse().status)"', *FLAGS)
    assert done.stdout == "413\n", done.stderr


def test_another_protocol_passes_inside_tls_whoever_speaks_first(net, place):
    hosts = Hosts(net, place)
    hosts.serve_stream(lambda stream: stream.sendall(stream.recv(99)), "api.test", 6380)
    hosts.serve_stream(lambda stream: stream.sendall(b"* OK"), "api.test", 993)
    place.write(
        "client.py",
        """import socket, ssl
for port, words in ((6380, b"PING\\r\\n"), (993, b"")):
    plain = socket.create_connection(("api.test", port), 5)
    peer = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test")
    peer.sendall(words); print(peer.recv(99))""",
    )
    done = place.exec("python3 client.py", *FLAGS)
    assert done.stdout == "b'PING\\r\\n'\nb'* OK'\n", done.stderr


def test_an_old_client_needs_no_host_header_and_may_close_its_half(net, place):
    serve(net, place, {"/": "ok"})
    client = r"s = socket.create_connection(('plain.test', 80)); s.send(b'GET / HTTP/1.0\r\n\r\n'); s.shutdown(1)"
    assert place.exec(f'python3 -c "import socket; {client}; print(s.makefile().read())"', *FLAGS).stdout[-3:] == "ok\n"


def test_a_password_that_is_only_a_filler_is_not_taken_out_of_replies(net, place):
    serve(net, place, {"/": "a text"})
    place.host("git remote add origin https://0123456789abcdefghij:x@api.test/far.git")
    assert place.exec("curl -sS https://api.test/").stdout == "a text"


def test_a_reply_that_nobody_asked_for_ends_only_its_connection(net, place):
    serve(net, place, {"/": raw(b"HTTP/1.1 204 Done\r\n\r\nHTTP/1.1 408 Idle\r\nContent-Length: 1\r\n\r\n", hold=True)})
    place.write(
        "client.py",
        """import contextlib, socket
peer, request = socket.create_connection(("plain.test", 80)), b"GET / HTTP/1.1\\r\\nHost: plain.test\\r\\n\\r\\n"
peer.sendall(request); replies = peer.makefile("rb")
while replies.readline().strip(): pass
with contextlib.suppress(ConnectionError): replies.readline(); peer.sendall(request); replies.read()""",
    )
    done = place.exec("python3 client.py && echo alive", *FLAGS)
    assert (done.returncode, done.stdout) == (0, "alive\n"), done.stderr


def test_an_old_server_is_known_to_hang_up(net, place):
    serve(net, place, {"/": raw(b"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")})
    head = place.exec("curl -sS -D- -o /dev/null https://api.test/", *FLAGS).stdout.lower()
    assert "connection: close" in head and "keep-alive" not in head
