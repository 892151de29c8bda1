"""Where a value goes and where it does not, through the real program, in a network of the test's own."""

import gzip
import json
import socket
import threading
import zlib
from base64 import b64encode
from urllib.parse import quote

import pytest

from moh.worker.broker.network.streams import pump
from tests.netns import PRIVATE, PUBLIC, PUBLIC_2
from tests.supervisor.secrets.hosts import SHOWN, VALUE, Hosts, credential, forms, guarded
from tests.support import call, events

CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
FLAG = "--secret=TOKEN=api.test"


def sent(site):
    return {request.path: credential(request) for request in site.requests}


def test_only_the_host_that_was_dialled_and_verified_gets_the_value(net, anywhere):
    hosts = Hosts(net, anywhere)
    pages = {"/away": (302, {"Location": "https://other.test/redirected"}, ""), "/": "ok"}
    shared = hosts.serve(pages, "api.test", "other.test")  # One address, as on a CDN.
    plain = hosts.serve({"/": ""}, port=80, tls=False)
    done = anywhere.exec(
        f"""echo $TOKEN; getent hosts api.test other.test >/dev/null
        {CURL} https://api.test/bearer; curl -s -u "me:$TOKEN" https://api.test/basic
        {CURL} https://other.test/neighbour
        {CURL} -H 'Host: other.test' https://api.test/fronted
        {CURL} -H 'Host: api.test' https://other.test/claimed
        {CURL} -H 'X-Forwarded-Host: other.test' https://api.test/forwarded
        {CURL} --request-target https://other.test/absolute https://api.test/
        {CURL} -X TRACE https://api.test/traced
        {CURL} --location-trusted https://api.test/away
        {CURL} --resolve api.test:443:{PUBLIC} https://api.test/by-address
        {CURL} https://api.test/first --next -H "Authorization: $TOKEN" -H 'Host: other.test' https://api.test/second
        {CURL} http://api.test/clear
        curl -sv https://other.test/ 2>&1 | grep issuer; curl -sv https://api.test/ 2>&1 | grep issuer""",
        FLAG,
    )
    got = sent(shared)
    assert {path for path, token in got.items() if token == VALUE} == {"/bearer", "/basic", "/away", "/first"}
    withheld = (
        "/neighbour /fronted /claimed /forwarded https://other.test/absolute /traced /redirected /by-address /second"
    )
    assert {path for path, token in got.items() if token == SHOWN} == set(withheld.split())
    assert sent(plain) == {"/clear": SHOWN}
    assert done.stdout.startswith(SHOWN)
    untouched, ended = done.stdout.splitlines()[-2:]
    assert untouched.partition("issuer")[2] != ended.partition("issuer")[2]
    assert "name another host" in done.stderr and "has no TLS" in done.stderr
    hosts.assert_nothing_holds_the_value(done.stdout, done.stderr)


def test_methods_paths_and_ports_narrow_it(net, place):
    hosts = Hosts(net, place)
    site, other_port = hosts.serve({"/": ""}, "api.test"), hosts.serve({"/": ""}, port=8443)
    secret = {"env": "GIVEN", "from": ["printenv", "TOKEN"], "hosts": ["API.test:443"]}
    place.configure(secrets=[secret | {"methods": ["get"], "paths": ["/repos/acme"]}])
    paths = "/repos/acme /repos/acme/a?b=/.. /repos/acme-evil /repos/acme/../b /repos/acme/..;/c /repos/acme/%2e%2e/d"
    done = place.exec(
        f"""TOKEN=$GIVEN; for path in '{paths.replace(" ", "' '")}'; do {CURL} --path-as-is https://api.test$path; done
        {CURL} -X DELETE https://api.test/repos/acme/deleted
        {CURL} -H 'X-HTTP-Method-Override: DELETE' https://api.test/repos/acme/overridden
        {CURL} https://api.test:8443/repos/acme"""
    )
    assert [path for path, token in sent(site).items() if token == VALUE] == paths.split()[:2]
    assert len(site.requests) == 8
    assert VALUE not in sent(other_port).values() and other_port.requests
    assert "not for the method DELETE" in done.stderr and "not for that path" in done.stderr


def test_a_server_that_cannot_prove_its_name_gets_nothing(net, place):
    hosts = Hosts(net, place)
    impostor = hosts.serve({"/": ""}, "api.test", certified_as="evil.test")
    unknown = net.web(PUBLIC_2, 443, name="self.test", tls=True)
    done = place.exec(f"{CURL} -k https://api.test/; {CURL} -k https://self.test/", "--secret=TOKEN=api.test,self.test")
    assert impostor.connections == unknown.connections == 1
    assert impostor.requests == unknown.requests == []
    assert "not valid for 'api.test'" in done.stderr and "self-signed" in done.stderr


def test_plain_http_carries_it_to_a_private_address_that_a_rule_opened_and_never_to_a_command(net, anywhere):
    hosts = Hosts(net, anywhere)
    index = hosts.serve({"/": guarded("in")}, "index.test", address=PRIVATE, port=80, tls=False)
    hosts.serve({"/": guarded("local")}, address="127.0.0.1", port=8001, tls=False)
    hosts.serve({"/": guarded("secure")}, address="127.0.0.1", port=8443)
    secrets = "--secret=TOKEN=index.test,localhost,127.0.0.1"
    assert anywhere.exec(f"{CURL} http://index.test/", secrets).returncode
    assert index.connections == 0
    anywhere.write(
        "catch.py",
        """import socket, sys
server = socket.create_server(("127.0.0.1", 8002)); print(flush=True)
open("caught", "wb").write(server.accept()[0].recv(9999))""",
    )
    done = anywhere.exec(
        f"""{CURL} http://index.test/; {CURL} http://localhost:8001/; {CURL} http://127.0.0.1:8001/
        {CURL} https://localhost:8443/; python3 catch.py | (read; {CURL} http://localhost:8002/)""",
        *(secrets, "--allow=net:index.test", "--allow=net:localhost"),
    )
    assert done.stdout == "inlocallocalsecure", done.stderr
    assert SHOWN in (anywhere.project / "caught").read_text()


def test_a_reply_that_repeats_the_value_has_the_placeholder(net, place):
    def in_pieces(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: Late\r\n\r\n")
        for byte in f"<{VALUE}>".encode():
            request.wfile.write(b"1\r\n%c\r\n" % byte)
        request.wfile.write(b"0\r\nLate: %b\r\n\r\n" % VALUE.encode())

    def cut_off(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n<" + VALUE[:-1].encode())
        request.close_connection = True

    hosts, body = Hosts(net, place), f"<{VALUE}>".encode()
    pages = {
        "/plain": (200, {"Location": f"/?t={quote(VALUE, safe='')}"}, body),
        "/json": json.dumps(VALUE).replace("/", "\\/"),
        "/echo": lambda request: request.headers["Authorization"],
        "/base64": b" ".join(b64encode(b"x" * offset + body) for offset in range(3)).decode(),
        "/gzip": (200, {"Content-Encoding": "gzip"}, gzip.compress(body[:9]) + gzip.compress(body[9:])),
        "/deflate": (200, {"Content-Encoding": "deflate"}, zlib.compress(bytes(1 << 20) + body)),
        "/brotli": (200, {"Content-Encoding": "br"}, body[::-1]),
        "/range": (206, {}, body[:9]),
        "/pieces": in_pieces,
        "/cut": cut_off,
    }
    site = hosts.serve(pages, "api.test")
    script = f"""for page in {" ".join(pages)}; do
        curl -s --compressed -u "me:$TOKEN" -D .$page.head -o .$page https://api.test$page; echo -n "$? "; done"""
    done = place.exec(script, FLAG)

    def got(name):
        return path.read_text().lstrip("\0") if (path := place.project / name).exists() else None

    assert [code == "0" for code in done.stdout.split()] == [name not in "/brotli /range /cut" for name in pages]
    assert {got(name) for name in ("plain", "gzip", "deflate", "pieces")} == {f"<{SHOWN}>"}
    assert f"/?t={SHOWN}" in got("plain.head") and got("json") == f'"{SHOWN}"'
    assert got("echo") == "Basic " + b64encode(f"me:{SHOWN}".encode()).decode()
    assert (got("brotli"), got("range"), got("cut")) == (None, None, "<")
    assert {request.headers["Accept-Encoding"] for request in site.requests} == {"gzip"}
    hosts.assert_nothing_holds_the_value(done.stdout, done.stderr)


def test_bodies_stream_both_ways_and_other_protocols_pass(net, anywhere):
    heard = threading.Event()

    def events_stream(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\ndata: one\n\n")
        request.wfile.write(b"data: %b\n\n" % (b"two" if heard.wait(20) else b"stalled"))
        request.close_connection = True

    def websocket(request):
        request.wfile.write(b"HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nhello t")
        request.wfile.write(request.rfile.read(4))
        request.rfile.read(1)
        request.wfile.write(VALUE.encode())

    hosts = Hosts(net, anywhere)
    pages = {"/events": events_stream, "/heard": lambda _: heard.set() or "", "/socket": guarded(websocket)}
    hosts.serve(pages | {"/upload": guarded(lambda request: (200, {}, request.body))}, "api.test")
    net.serve(
        socket.create_server((PUBLIC, 22)), lambda peer: (peer.sendall(b"SSH-2.0\n"), peer.sendall(peer.recv(99)))
    )
    anywhere.write(
        "socket_client.py",
        """import os, socket, ssl
peer = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
peer.sendall(b"GET /socket HTTP/1.1\\r\\nHost: api.test\\r\\nUpgrade: websocket\\r\\nConnection: upgrade\\r\\n")
peer.sendall(b"Authorization: %b\\r\\n\\r\\n" % os.environb[b"TOKEN"])
file = peer.makefile("rb")
while file.readline().strip(): pass
print(file.read(7), end=""); peer.sendall(b"ping")
print(file.read(4), end=""); peer.sendall(b"!"); print(file.read())""",
    )
    done = anywhere.exec(
        f"""curl -sN https://api.test/events | (read; curl -s https://api.test/heard; grep data)
        head -c 5M /dev/urandom >big; {CURL} --data-binary @big https://api.test/upload | cmp - big
        exec 3<>/dev/tcp/api.test/22; head -1 <&3; echo $TOKEN >&3; cat <&3; python3 socket_client.py""",
        FLAG,
    )
    assert done.stdout == f"data: two\nSSH-2.0\n{SHOWN}\nb'hello t'b'ping'b''\n", done.stderr


def test_it_obeys_the_companys_proxy(net, anywhere):
    def tunnel(request):
        far = socket.create_connection((PUBLIC, int(request.path.rpartition(":")[2])))
        request.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        threading.Thread(target=pump, args=(request.connection.dup(), far.dup()), daemon=True).start()
        pump(far, request.connection.dup())

    hosts = Hosts(net, anywhere)
    hosts.serve({"/": guarded("in")})
    plain = hosts.serve({"/": ""}, port=80, tls=False)
    proxy = net.web(PRIVATE, 3128, pages={"api.test:443": tunnel, "api.test:80": tunnel})
    anywhere.env["ALL_PROXY"] = f"http://{PRIVATE}:3128"
    done = anywhere.exec(f"{CURL} https://api.test/; {CURL} http://api.test/", FLAG)
    assert done.stdout == "in", done.stderr
    assert proxy.paths == ["api.test:443", "api.test:80"] and sent(plain) == {"/": SHOWN}


def test_no_file_or_memory_that_a_command_can_read_holds_it(net, anywhere):
    hosts = Hosts(net, anywhere)
    hosts.serve({"/": guarded(lambda request: str(request.headers))}, "api.test")
    anywhere.write(
        "search.py",
        f"""import glob, os, re
reversed_forms = {[form[::-1] for form in forms()]}
def holds(data): return any(form in data[::-1] for form in reversed_forms)
paths = [os.path.join(top, name) for root in (os.environ["HOME"], os.environ["TMPDIR"], "/dev/shm")
         for top, _, names in os.walk(root) for name in names]
found, read = [], 0
for path in paths + glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
    try: found += [path] * holds(open(path, "rb").read()); read += 1
    except OSError: pass
for process in glob.glob("/proc/[0-9]*"):
    try:
        with open(process + "/mem", "rb", 0) as memory:
            for start, end in re.findall(r"(\\w+)-(\\w+) rw", open(process + "/maps").read()):
                memory.seek(int(start, 16)); found += [process] * holds(memory.read(int(end, 16) - int(start, 16)))
    except OSError: pass
print(found, read > 1)""",
    )
    replies = [call("bash", command=f"{CURL} https://api.test/ | tee ~/kept $TMPDIR/kept; python3 search.py")]
    done = anywhere.run(replies, FLAG, "--allow=bash", "--env=TOKEN")
    output = events(done, "tool_result")[0]["output"]
    assert f"Bearer {SHOWN}" in output and "[] True" in output
    hosts.assert_nothing_holds_the_value(done.stdout, done.stderr)


@pytest.mark.parametrize("level", ["--auto-accept", "--yolo"])
def test_a_command_with_a_jail_of_its_own_and_the_fetch_tool_work_too(net, place, level):
    hosts = Hosts(net, place)
    hosts.serve({"/": guarded("in"), "/open": "<p>public</p>"}, "api.test")
    replies = [call("bash", command=f"{CURL} https://api.test/"), call("fetch", url="https://api.test/open")]
    by_command, by_fetch = events(place.run(replies, FLAG, level), "tool_result")
    assert by_command["output"] == "in" and "public" in by_fetch["output"]
