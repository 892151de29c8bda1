"""Behind a company's proxy, of which commands know nothing."""

import socket
import threading
from base64 import b64encode
from urllib.parse import urlsplit

import pytest

from moh.worker.broker.network.streams import pump
from tests.netns import PRIVATE, PRIVATE_6, PUBLIC, PUBLIC_2
from tests.worker.broker.network.checks import check

LOGIN = "Basic " + b64encode(b"ann:s3cr@t").decode()


class Proxy(dict):
    """The pages of a site that is a proxy. It alone knows the names under .far, and tunnels to port 443 alone."""

    def __bool__(self):
        return True

    def get(self, path, missing):
        return self.answer

    def answer(self, request):
        if request.headers["Proxy-Authorization"] != LOGIN:
            return 407, {}, ""
        if request.command != "CONNECT":
            known = urlsplit(request.path).hostname == "plain.far"
            return f"forwarded {request.body.decode()}" if known else (503, {}, f"I was sent: {request.headers}")
        if request.path != "secure.far:443":
            return 403, {}, ""
        far = socket.create_connection((PUBLIC_2, 443))
        request.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        threading.Thread(target=pump, args=(request.connection.dup(), far.dup()), daemon=True).start()
        return pump(far, request.connection.dup())


def test_policy_comes_first_and_then_the_proxy(net, anywhere):
    proxy = net.web(PRIVATE, 3128, name="proxy.corp", pages=Proxy())
    net.web(PUBLIC_2, 443, name="secure.far", pages={"/": "secure"}, tls=True)
    del net.names["secure.far"]
    net.web(PUBLIC, name="wiki.near")
    net.web(PRIVATE_6, name="ranged.corp")
    net.web("127.0.0.1", 5432)
    closed = net.web(PRIVATE, name="inner.corp")
    url = "http://ann:s3cr%40t@proxy.corp:3128"
    anywhere.env |= {"HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": ".near, fd00:7::/64"}
    anywhere.env |= {"SSL_CERT_FILE": str(net.certificate)}
    two = b"GET /one HTTP/1.1\r\nHost: inner.corp\r\n\r\nGET http://inner.corp/ HTTP/1.1\r\nHost: inner.corp\r\n\r\n"
    expected = {
        "sh('curl -s https://secure.far/')": "secure",
        "__import__('urllib.request').request.urlopen('https://secure.far/').read().decode()": "secure",
        "sh('curl -s -d posted http://plain.far/form')": "forwarded posted",
        f"exchange(dial('plain.far'), {two}).count('forwarded')": 1,
        r"exchange(dial('plain.far'), b'GET http://inner.corp/ HTTP/1.0\r\n\r\n')": "",
        r"exchange(dial('plain.far'), b'TRACE / HTTP/1.0\r\nMax-Forwards: 0\r\n\r\n')": "",
        "(sock := dial('plain.far')).shutdown(1) or sock.recv(1).decode()": "",
        "sh('curl -s -w %{http_code} http://gone.far/')": "503",
        "get('secure.far', 22)": "EACCES",
        "get('wiki.near')": PUBLIC,
        "get('ranged.corp')": PRIVATE_6,
        "get('localhost', 5432)": "127.0.0.1",
        "get('inner.corp')": "EACCES",
        "get('denied.far')": "no address",
        f"get('{PRIVATE}', 3128)": "EACCES",
        "sh('cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac ann:s3c[r]')": "0",
    }
    said = check(anywhere, expected, "--deny=net:denied.far", "--allow=net:localhost:5432", "--allow=net:ranged.corp")
    tunnels = {"secure.far:443", "secure.far:22", "plain.far:80", "gone.far:80"}
    assert set(proxy.paths) == {*tunnels, "http://plain.far:80/form", "http://plain.far:80/one", "http://gone.far:80/"}
    assert closed.connections == 0
    assert "secure.far:22: the proxy answered 403" in said
    logs = "".join(path.read_text() for path in anywhere.moh_home.rglob("*.jsonl"))
    assert "secure.far" in logs
    assert "s3cr" not in said + logs


@pytest.mark.parametrize(
    ("url", "trouble"),
    [
        (f"{PRIVATE}:3128", "wants a login"),
        (f"http://ann:s3cret@{PRIVATE}:3129", "Connection refused"),
        (f"http://ann:s3cret/x@{PRIVATE}:3128", "no usable address"),
        (f"socks5://ann:s3cret@{PRIVATE}:3128", "no usable address"),
    ],
)
def test_trouble_with_the_proxy_is_named_and_never_gone_around(net, place, url, trouble):
    net.web(PRIVATE, 3128, pages=Proxy())
    direct = net.web(PUBLIC, 443, name="site.test")
    place.env["HTTPS_PROXY"] = url
    said = check(place, {"get('site.test', 443)": "EACCES"})
    assert trouble in said
    assert "s3cret" not in said
    assert direct.connections == 0
