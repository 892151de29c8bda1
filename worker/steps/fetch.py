"""The fetch step: one GET on a connection of its own, which the broker judges like any other.

No redirect is followed, no cookie is kept and no credential is sent. No more than the limit is ever
decompressed. The supervisor keeps the time.
"""

import codecs
import os
import re
import socket
import ssl
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from urllib.parse import urldefrag, urljoin

import certifi
import h11
from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from msgspec import Struct

from moh.policy.urls import Url, as_sent, parse_url
from moh.worker.protocol.steps import Page, PageRedirect
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.pagetext import sendable

MAX_BODY = 10 << 20

_REDIRECTS = (301, 302, 303, 307, 308)
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([^\s;"']+)""", re.IGNORECASE)
_HEADERS = {
    "user-agent": "Mozilla/5.0 (compatible; moh)",
    "accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, application/json;q=0.8, */*;q=0.1",
    "accept-encoding": "gzip",
}
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|.*[/+](?:x-)?(?:json|ndjson|jsonl|xml|yaml|toml|javascript|sh|sql)")
_UNLABELLED = ("", "application/octet-stream")  # As many servers send source files.
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECLARED = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
# On the web these labels stand for their supersets (WHATWG Encoding, "Names and labels").
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "iso8859-9": "cp1254", "shift_jis": "cp932"}
_SUPERSETS |= {"gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949", "big5": "big5hkscs"}
_ADVICE = "Save it with curl, and use a command that knows its format"


class _Response(Struct, frozen=True):
    status_code: int
    headers: dict[str, str]
    body: Iterator[bytes]


@cache
def _trusted() -> ssl.SSLContext:
    bundle, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    context = ssl.create_default_context(cafile=bundle if bundle or folder else certifi.where(), capath=folder)
    context.load_default_certs()  # A company's certificates are in the system's store.
    return context


def fetch(address: str) -> Page | PageRedirect:
    try:
        url = parse_url(address)  # As the gate read it.
        with _connect(url) as sock:
            response = _get(sock, url, as_sent(address))
            if response.status_code in _REDIRECTS and "location" in response.headers:
                return PageRedirect(_joined(address, response.headers["location"]))
            return Page(response.status_code, sendable(_text(response, urldefrag(address).url)))
    except (OSError, h11.ProtocolError, ValueError, zlib.error) as error:
        raise StepFailure(f"the address or the server's answer cannot be read: {error}") from None


def _joined(address: str, location: str) -> str:
    try:
        return urljoin(address, location)
    except ValueError:
        return location  # The gate says what is wrong with it.


def _connect(url: Url) -> socket.socket:
    try:
        sock = socket.create_connection((url.host, url.port))
        return _trusted().wrap_socket(sock, server_hostname=url.host) if url.scheme == "https" else sock
    except OSError as error:
        raise StepFailure(f"could not connect: {error}") from None


def _get(sock: socket.socket, url: Url, target: str) -> _Response:
    connection = h11.Connection(h11.CLIENT, max_incomplete_event_size=100 << 10)
    headers = [("host", url.origin.partition("://")[2]), *_HEADERS.items()]
    sock.sendall(connection.send(h11.Request(method="GET", target=target, headers=headers)))

    def events() -> Iterator[object]:
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                data = sock.recv(1 << 16)
                if not data and connection.their_state is h11.SEND_RESPONSE:
                    raise StepFailure("the server hung up without an answer")
                connection.receive_data(data)
            yield event

    received = events()
    head = next(event for event in received if isinstance(event, h11.Response))
    body = (event.data for event in received if isinstance(event, h11.Data))
    return _Response(head.status_code, _fields(head.headers), body)


def _fields(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """The lines of a repeated header are one list (RFC 9110, 5.3)."""
    lines: dict[str, list[str]] = {}
    for name, value in headers:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            text = value.decode("latin-1")
        lines.setdefault(name.decode(), []).append(text)
    return {name: ", ".join(values) for name, values in lines.items()}


def _text(response: _Response, url: str) -> str:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not (kind in _UNLABELLED or _TEXT.fullmatch(kind)):
        raise StepFailure(f"it is {kind[:100]} (HTTP {response.status_code}), which is not text. {_ADVICE}")
    body = _body(response)
    charset = _CHARSET.search(response.headers.get("content-type", ""))
    text = _decoded(body, charset and charset[1], markup=kind in _HTML or kind.endswith("xml"))
    if kind in _UNLABELLED and "\0" in text[:8192]:
        raise StepFailure(f"it is binary data (HTTP {response.status_code}). {_ADVICE}")
    return _markdown(text, url) if kind in _HTML else text


def _body(response: _Response) -> bytes:
    coding = response.headers.get("content-encoding", "").lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise StepFailure(f"the server compressed it with {coding[:100]}, which was not offered. Try curl --compressed")
    inflater = None if coding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), 0
    for piece in response.body:
        received += len(piece)
        body += inflater.decompress(piece, MAX_BODY + 1 - len(body)) if inflater else piece
        if max(len(body), received) > MAX_BODY:
            raise StepFailure(f"it is over {MAX_BODY >> 20} MB. Save it with curl, and search the file")
    if inflater and received and not inflater.eof:
        raise StepFailure("the server's compressed answer is cut short. Try again")
    return bytes(body)


def _decoded(body: bytes, label: str | None, *, markup: bool) -> str:
    """By its byte order mark, or else its header, or else what it declares; in that order, as in a browser."""
    marked = [name for mark, name in _MARKS.items() if body.startswith(mark)]
    declared = [name.decode() for name in _DECLARED.findall(body[:4096]) if markup and b"16" not in name]
    for name in (*marked, label or "", *declared):
        with suppress(LookupError, ValueError):
            return body.decode(_SUPERSETS.get(codecs.lookup(name).name, name), "replace")
    return body.decode(errors="replace")


def _markdown(html: str, url: str) -> str:
    options = ConversionOptions(
        base_url=url,
        compact_tables=True,
        extract_metadata=False,
        hidden_content="reachable",  # Manuals keep each language's example in a tab.
        inline_data_media="alt_text_only",
        exclude_selectors=["nav", "[role=navigation]", ".headerlink"],
        # Some sites wrap the whole page in a form. Its guess at navigation also takes a page's heading and side notes.
        preprocessing=PreprocessingOptions(remove_forms=False, remove_navigation=False),
    )
    try:
        markdown = convert(sendable(html, MAX_BODY), options).content or ""
    except Exception as error:  # Its errors share no narrower class.
        raise StepFailure(f"its HTML cannot be converted ({error}). Use the browser") from None
    return (
        markdown.replace(f"]({url}#", "](#").strip() or "[The page has no text without its scripts. Use the browser.]"
    )
