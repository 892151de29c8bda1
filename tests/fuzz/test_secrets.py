"""A value goes only to its host, and comes back in no reply, however that is framed."""

import gzip
import html
import json
import zlib
from base64 import b64encode
from contextlib import suppress
from urllib.parse import quote, urlsplit

import h11

from moh.policy.secrets import READING, Audience, Site, parse_path
from moh.supervisor.conversations.redaction import Redactor, without_colours
from moh.supervisor.secrets.replies import Incoming, UnreadableReply
from moh.supervisor.secrets.requests import Outgoing
from moh.supervisor.secrets.vault import Secret
from tests.fuzz.inputs import in_parts, spoiled
from tests.fuzzing import rounds

SITE = Site("api.test", 443)
AUDIENCE = Audience((SITE,), READING, (parse_path("/repos/acme"),))


def a_value(choices):
    """From few signs, so that it overlaps with itself and with what is around it."""
    signs = choices.choice(("XY", "XYZ9", "X9+/=&<\"\\' é"))
    return "X" + "".join(choices.choices(signs, k=choices.randrange(7, 20))) + "9"


def with_parts_of(choices, forms):
    parts = []
    for form in choices.choices(forms, k=choices.randrange(1, 8)):
        cut = choices.randrange(len(form))
        parts.append(choices.choice((form, form, form[:cut], form[cut:], b" ", b"\r\n")))
    return b"".join(parts)


def framed(choices, body, header):
    head = b"HTTP/1.1 200 " + header + b"\r\nX-Echo: " + header + b"\r\n"
    if choices.randrange(2):
        head += b"Content-Encoding: gzip\r\n"
        body = b"".join(gzip.compress(part) for part in in_parts(choices, body))
    if choices.randrange(2):
        return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in in_parts(choices, body) if part)
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\nX-Echo: " + header + b"\r\n\r\n"


def test_no_value_survives_in_a_reply_however_it_is_split_or_packed():
    for choices in rounds(200):
        value = a_value(choices)
        forms = [form.encode() for form in (value, quote(value), html.escape(value), json.dumps(value)[1:-1])]
        forms.append(b64encode(value.encode())[: len(value.encode()) * 8 // 6])
        reply = framed(choices, with_parts_of(choices, forms), choices.choice(forms))
        if not choices.randrange(4):
            reply = spoiled(choices, reply.decode("latin-1"), "\r\n 0:;", 2).encode("latin-1")
        accepted = [("Accept-Encoding", choices.choice(("gzip", "identity")))]
        request = h11.Request(method="GET", target="/", headers=[("Host", "api.test"), *accepted])
        outgoing = Outgoing(request, SITE, [Secret("T", value, AUDIENCE)], None, lambda *_: None)
        incoming, server, heads, body = Incoming(outgoing), h11.Connection(h11.CLIENT), [], b""
        server.send(outgoing.request)
        with suppress(h11.ProtocolError, UnreadableReply, zlib.error):
            for part in filter(None, in_parts(choices, reply)):
                server.receive_data(part)
                while isinstance(event := server.next_event(), h11.Event):
                    for passed in incoming.passed_on(event):
                        body += getattr(passed, "data", b"")
                        heads += [getattr(passed, "reason", b""), *map(b": ".join, getattr(passed, "headers", ()))]
        seen = [body, *heads]
        while b"content-encoding: gzip" in heads and body.startswith(b"\x1f\x8b"):
            with suppress(zlib.error):
                seen[0] += (inflater := zlib.decompressobj(31)).decompress(body)
            body = inflater.unused_data
        assert not any(form in text for form in forms for text in seen), (value, reply)


def test_a_value_goes_only_into_a_request_that_its_audience_covers():
    secret, spare = Secret("T", "canary-1234", AUDIENCE), [*"/.;?#@:\\ ", "..", "%2e", "%2f", "\r\n", "evil.test"]
    for choices in rounds(1000):
        start = "GET /repos/acme/app?a=b HTTP/1.1\r\nHost: api.test\r\n"
        text = f"{spoiled(choices, start, spare, 3)}Authorization: Bearer {secret.placeholder}\r\n\r\n"
        command = h11.Connection(h11.SERVER)
        command.receive_data(text.encode())
        try:
            request = command.next_event()
        except h11.RemoteProtocolError:
            continue
        sent = Outgoing(request, SITE, [secret], None, lambda *_: None).request
        if secret.value.encode() in h11.Connection(h11.CLIENT).send(sent):
            names = [name.partition(";")[0] for name in sent.target.decode().partition("?")[0].split("/") if name]
            assert sent.method == b"GET" and names[:2] == ["repos", "acme"] and ".." not in names, text
            assert urlsplit(f"//{dict(sent.headers)[b'host'].decode()}").hostname.rstrip(".") == "api.test", text
        else:
            assert not text.startswith(f"{start}Authorization")


def test_no_key_survives_in_output_however_it_is_split_or_coloured():
    for choices in rounds(300):
        key = a_value(choices)
        coloured = choices.choice((b"\x1b[01;31m\x1b[K", b"\x1b(B")).join(in_parts(choices, key.encode()))
        output, stream = with_parts_of(choices, [key.encode(), coloured]), Redactor([key]).stream()
        shown = b"".join(bytes(stream.feed(part)) for part in in_parts(choices, output)) + stream.flush()
        assert key not in without_colours(shown.decode(errors="replace")), (key, output)
        assert key not in without_colours(Redactor([key]).hide(output.decode(errors="replace"))), (key, output)
