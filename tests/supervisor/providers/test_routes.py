"""Whole requests over loopback: retries, stalls, fallbacks, keys, proxies and certificates."""

import itertools
import json
import socket
import ssl
import subprocess
import time
from email.utils import formatdate
from traceback import format_exception

import pytest
import trio

from moh.supervisor import certificates
from moh.supervisor.conversations.events import Fallback, ModelCall, Retry, UserMessage
from moh.supervisor.providers import diagnosis
from moh.supervisor.providers.errors import Why
from moh.supervisor.providers.model import ContextOverflow, ModelFailure
from tests.supervisor.providers.service import DROP, HANG, KEY, PICTURE, USAGE, Answer, answered, error, good, heard
from tests.supervisor.providers.streams import STREAMS, TEXT, Said, chat, messages, sse

CHAT = "openai-compat"
HI = UserMessage("hi")


async def failure(asking, kind=ModelFailure):
    with pytest.raises(kind) as raised:
        await asking
    return str(raised.value)


@pytest.mark.parametrize("kind", STREAMS)
async def test_a_conversation_streams_is_billed_and_keeps_its_connection(kind, serve, talk):
    service = await serve(Answer(good(kind).parts, headers={"set-cookie": "a=b"}))
    ours = talk(a=(kind, service.url))
    first = await ours.ask(HI)
    assert len(ours.shown) > 1 and "".join(ours.shown) == first.message.text == TEXT
    await ours.ask(HI, *answered(first.message), purpose="compaction", tools=())
    billed = [(call.endpoint, call.model, call.usage, call.purpose) for call in ours.events]
    assert billed == [("a", "m", USAGE, "turn"), ("a", "m", USAGE, "compaction")]
    assert service.connections == 1 and "cookie" not in service.requests[1].headers


@pytest.mark.parametrize(
    ("kind", "base", "target"),
    [
        (CHAT, "/v1/", "/v1/chat/completions"),
        (CHAT, "/v1/chat/completions", "/v1/chat/completions"),
        ("openai", "/openai?api-version=1", "/openai/responses?api-version=1"),
        (CHAT, "/v1 ", "/v1/chat/completions"),
        ("anthropic", "", "/v1/messages"),
        ("anthropic", "/v1/messages", "/v1/messages"),
    ],
)
async def test_addresses_as_people_write_them(kind, base, target, serve, talk):
    service = await serve(good(kind))
    await talk(a=(kind, service.url.removesuffix("/v1") + base)).ask()
    assert service.requests[0].target == target


@pytest.mark.parametrize(
    ("status", "content", "why", "retry"),
    [
        *((status, "", Why.SERVER, True) for status in (408, 409, 500, 503, 529)),
        (429, "slow down", Why.RATE, True),
        (429, {"error": {"type": "insufficient_quota"}}, Why.QUOTA, False),
        (429, {"error": {"details": {"error_code": "org_spend_limit_reached"}}}, Why.QUOTA, False),
        (429, [{"error": {"details": [{"quotaId": "RequestsPerDayPerProject"}]}}], Why.QUOTA, False),
        (429, [{"error": {"details": [{"quotaId": "RequestsPerMinute"}]}}], Why.RATE, True),
        (402, "", Why.QUOTA, False),
        (402, {"error": {"metadata": {"reason": "in_flight_budget_exhausted"}}}, Why.RATE, True),
        (400, {"error": {"code": "tool_use_failed"}}, Why.SERVER, True),
        (400, {"error": {"code": "context_length_exceeded"}}, Why.OVERFLOW, False),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", Why.OVERFLOW, False),
        (400, "The input token count (2000000) exceeds the maximum number of tokens", Why.OVERFLOW, False),
        (400, {"message": "This model's maximum context length is 4096 tokens"}, Why.OVERFLOW, False),
        (400, "Please reduce the length of the messages or completion.", Why.OVERFLOW, False),
        (500, {"error": {"type": "exceed_context_size_error"}}, Why.OVERFLOW, False),
        (400, "Input is too long for requested model.", Why.OVERFLOW, False),
        (400, "Your request exceeded model token limit: 262144", Why.OVERFLOW, False),
        (500, "context deadline exceeded", Why.SERVER, True),
        (504, "The request took too long", Why.SERVER, True),
        (429, "Too many tokens, please wait before trying again.", Why.RATE, True),
        (429, "tokens per min (TPM): Limit 30000, Used 29000, Requested 5000", Why.RATE, True),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000", Why.ALLOWANCE, False),
        (400, "You have reached your specified workspace API usage limits.", Why.QUOTA, False),
        (400, {"error": {"message": "Budget has been exceeded!", "type": "budget_exceeded"}}, Why.QUOTA, False),
        (403, "Your team has used all available credits or reached its monthly spending limit", Why.QUOTA, False),
        (413, "", Why.OVERFLOW, False),
        (400, "API key not valid. Please pass a valid API key.", Why.KEY, False),
        (401, "", Why.KEY, False),
        (404, "", Why.NOT_FOUND, False),
        (422, {"detail": [{"msg": "extra"}]}, Why.REJECTED, False),
    ],
)
def test_what_an_error_means(status, content, why, retry):
    found = diagnosis.from_response(status, {}, json.dumps(content))
    assert (found.why, found.retry) == (why, retry)


def test_the_service_decides_whether_and_when_to_retry():
    def wait(headers, content=""):
        return diagnosis.from_response(429, headers, content).wait

    assert wait({"retry-after": "3", "retry-after-ms": "250"}) == 0.25
    assert wait({"retry-after": formatdate(time.time() + 1000, usegmt=True)}) == pytest.approx(1000, abs=60)
    assert wait({"retry-after": formatdate(0, usegmt=True)}) == 0
    assert wait({}, '{"error": {"details": [{"retryDelay": "45.8s"}]}}') == 45.8
    assert {wait({"retry-after": odd}) for odd in ("nan", "-1", "inf", "soon", "")} == {None}
    assert not diagnosis.from_response(500, {"x-should-retry": "false"}, "").retry
    assert diagnosis.from_response(400, {"x-should-retry": "true"}, "").retry


async def test_retry_after_is_waited_for(clock, serve, talk):
    service = await serve(error(429, "busy", retry_after="40"), good())
    ours = talk(a=(CHAT, service.url))
    await ours.ask()
    assert [(retry.why, retry.wait_seconds) for retry in ours.of(Retry)] == [("rate limited (HTTP 429: busy)", 40)]
    assert trio.current_time() >= 40 and len(ours.of(ModelCall)) == 1


async def test_a_wait_of_hours_is_reported_instead(serve, talk):
    service = await serve(error(429, "busy", retry_after="7200"))
    assert "a wait of 7200 s" in await failure(talk(a=(CHAT, service.url)).ask())


async def test_retries_back_off_and_end(clock, serve, talk):
    service = await serve(error(503, {"error": {"message": "overloaded"}}))
    ours = talk(a=(CHAT, service.url))
    assert "a/m: server error (HTTP 503: overloaded). Go on later" in await failure(ours.ask())
    waits = [retry.wait_seconds for retry in ours.events]
    assert len(service.requests) == 7 and waits == sorted(waits) and 23 < sum(waits) < 32


@pytest.mark.parametrize(
    "end", [DROP, HANG, sse([{"type": "error", "error": {"type": "overloaded_error"}}]), b"data: {\n\n"]
)
async def test_a_failure_after_text_is_billed_and_retried(end, clock, serve, talk):
    service = await serve(Answer([sse(messages(Said("lost", (), None))[:4]), end]), good("anthropic"))
    ours = talk(a=("anthropic", service.url))
    assert (await ours.ask()).message.text == TEXT
    assert [type(event) for event in ours.events] == [ModelCall, Retry, ModelCall]
    assert (ours.shown[0], ours.events[0].usage.input_tokens) == ("lost", 1000)


async def test_a_slow_reply_is_no_stall_but_endless_comments_are(clock, serve, talk):
    alive = [800, b": alive\n\n"]
    service = await serve(Answer(alive * 3 + good().parts), Answer(itertools.cycle(alive)), Answer([HANG]))
    ours = talk(a=(CHAT, service.url))
    await ours.ask()
    assert not ours.of(Retry)
    assert "stalled (no whole reply after 900 s)" in await failure(ours.ask())
    assert [retry.why[-7:] for retry in ours.of(Retry)] == ["3600 s)", " 900 s)"]


@pytest.mark.parametrize("end", [DROP, HANG])
@pytest.mark.parametrize("count", [-2, None])
async def test_a_whole_reply_stands_whatever_the_connection_does_next(count, end, clock, serve, talk):
    service = await serve(Answer([sse(chat(Said())[:count]), end]))
    ours = talk(a=(CHAT, service.url))
    assert len((await ours.ask()).message.calls) == 2
    assert [type(event) for event in ours.events] == [ModelCall] and trio.current_time() <= 5


async def test_a_cancelled_reply_is_billed_and_the_next_one_works(clock, serve, talk):
    service = await serve(Answer([sse(messages(Said())[:3]), HANG]), good("anthropic"))
    ours = talk(a=("anthropic", service.url))
    with trio.move_on_after(1):
        await ours.ask()
    await ours.ask()
    assert [call.usage.output_tokens for call in ours.events] == [1, 50]


async def test_a_local_server_that_is_down_fails_soon(clock, talk):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{closed.getsockname()[1]}"
        said = await failure(talk(a=(CHAT, f"{origin}/v1")).ask())
    assert origin in said and "Connection refused" in said and "server is running" in said
    assert trio.current_time() < 2


async def test_an_endless_error_is_cut_short(serve, talk):
    service = await serve(Answer(itertools.repeat(b"x" * 9999), 400))
    assert len(await failure(talk(a=(CHAT, service.url)).ask())) < 800


async def test_a_redirect_is_not_followed(serve, talk):
    elsewhere = await serve(good())
    service = await serve(error(307, "", location=elsewhere.url))
    assert f"HTTP 307 to {elsewhere.url}" in await failure(talk(a=(CHAT, service.url)).ask())
    assert not elsewhere.connections


@pytest.mark.parametrize(
    "answer",
    [
        error(401, {"error": {"message": f"bad key {KEY}"}}),
        error(500, "x" * 575 + KEY),  # The cut falls inside the key.
        error(400, json.dumps({"headers": KEY}).replace("/", "\\/")),
        error(302, "", location=f"/login?key={KEY.replace('/', '%2F')}"),
        Answer([sse([{"error": KEY}])]),
        Answer([sse([f"not JSON {KEY}"])]),
    ],
)
async def test_a_key_that_the_server_repeats_is_never_shown(answer, clock, serve, talk):
    service, quota = await serve(answer), await serve(error(402, KEY))
    ours = talk(a=(CHAT, service.url), b=(CHAT, quota.url))
    with pytest.raises(ModelFailure) as raised:
        await ours.ask()
    shown = "".join(format_exception(raised.value)) + repr(ours.events)
    assert "[key]" in ours.of(Fallback)[0].detail and "sk-test" not in shown and KEY[-8:] not in shown


async def test_fallbacks_are_taken_in_order_with_the_history(clock, serve, talk):
    first = await serve(good("anthropic", thought="private"), error(529, "overloaded"))
    second = await serve(error(429, {"error": {"type": "insufficient_quota", "message": "pay up"}}))
    third = await serve(good())
    ours = talk(a=("anthropic", first.url), b=("openai", second.url), c=(CHAT, third.url))
    history = [HI, *answered((await ours.ask(HI)).message)]
    await ours.ask(*history)
    moves = [(move.from_, move.to, move.why, move.detail) for move in ours.of(Fallback)]
    assert moves == [
        ("a/m", "b/m", "server error", "HTTP 529: overloaded"),
        ("b/m", "c/m", "out of quota", "HTTP 429: pay up"),
    ]
    sent = third.requests[0].body["messages"]
    assert [message.get("tool_call_id") for message in sent] == [None, None, None, "call_1", "call_2"]
    assert "private" not in str(sent) + str(second.requests)

    await ours.ask(*history)
    assert (ours.model.route, len(first.requests), len(second.requests), len(third.requests)) == ("c/m", 4, 1, 2)

    first.answers, third.answers = [good("anthropic")], [error(401, "")]
    await ours.ask(*history)
    assert (ours.of(Fallback)[-1].from_, ours.model.route) == ("c/m", "a/m")
    assert "private" in str(first.requests[-1].body)


async def test_when_every_route_fails_each_is_named(serve, talk):
    first, second = await serve(error(401, "who?")), await serve(error(404, "no such model"))
    said = await failure(talk(a=(CHAT, first.url), b=(CHAT, second.url)).ask())
    assert said.split("\n") == [
        "a/m: key refused (HTTP 401: who?). Check TEST_KEY.",
        "b/m: not found (HTTP 404: no such model). Check the model's name and the endpoint's address.",
    ]


async def test_an_overflow_or_a_refusal_is_no_reason_to_fall_back(serve, talk):
    first, second = await serve(error(400, "prompt is too long"), good(stop="refused")), await serve(good())
    ours = talk(a=(CHAT, first.url), b=(CHAT, second.url))
    await failure(ours.ask(), ContextOverflow)
    assert (await ours.ask()).stop == "refused" and not second.connections


@pytest.mark.parametrize(
    "refusal", [error(400, "content must be a string"), error(500, "image input is not supported")]
)
async def test_a_model_that_takes_no_images_is_told_of_them(refusal, serve, talk):
    service = await serve(refusal, good())
    ours = talk(a=(CHAT, service.url))
    for _ in range(2):
        await ours.ask(HI, *answered(heard(CHAT, Said()), PICTURE))
    sent = [str(received.body) for received in service.requests]
    assert [(PICTURE.base64 in each, "image was left out" in each) for each in sent] == [
        (True, False),
        *[(False, True)] * 2,
    ]


async def test_reasoning_bound_to_an_earlier_prompt_is_dropped_and_new_reasoning_kept(serve, talk):
    refusal = error(400, "thinking block is bound to a different conversation")
    service = await serve(refusal, good("anthropic", thought="fresh"), good("anthropic"), refusal)
    ours = talk(a=("anthropic", service.url))
    history = [HI, *answered(heard("anthropic", Said(thought="stale"), endpoint="a"))]
    history += answered((await ours.ask(*history)).message)
    await ours.ask(*history)
    await failure(ours.ask(*history))
    sent = [[word for word in ("stale", "fresh") if word in str(received.body)] for received in service.requests]
    assert sent == [["stale"], [], ["fresh"], ["fresh"], []]


async def test_certificates_are_checked_against_the_systems_store_or_ssl_cert_file(tmp_path, monkeypatch, serve, talk):
    pem = tmp_path / "server.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    await trio.run_process([*make.split(), "-keyout", pem, "-out", tmp_path / "ca.pem"], stderr=subprocess.DEVNULL)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", pem)
    service = await serve(good(), tls=tls)
    said = await failure(talk(a=(CHAT, service.url)).ask())
    assert "CERTIFICATE_VERIFY_FAILED" in said and "SSL_CERT_FILE" in said and not service.requests
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(certificates, "SYSTEM_BUNDLES", (str(tmp_path / "missing"), str(tmp_path / "ca.pem")))
    await talk(a=(CHAT, service.url)).ask()
    monkeypatch.setattr(certificates, "SYSTEM_BUNDLES", ())
    assert "CERTIFICATE_VERIFY_FAILED" in await failure(talk(a=(CHAT, service.url)).ask())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
    assert "SSL_CERT_FILE" in await failure(talk(a=(CHAT, service.url)).ask())
    await talk(a=(CHAT, (await serve(good())).url)).ask()  # Plain http loads none.
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert (await talk(a=(CHAT, service.url)).ask()).message.text == TEXT


class Loopback(trio.abc.HostnameResolver):
    async def getaddrinfo(self, host, port, *_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    async def getnameinfo(self, *_):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/v1/?version=1&a=b c", "/v1/chat/completions?version=1&a=b%20c"),
        ("/é/a%2Fb", "/%C3%A9/a%2Fb/chat/completions"),
        ("/a/../b/./c#part", "/b/c/chat/completions"),
    ],
)
async def test_an_address_is_sent_as_a_browser_would_spell_it(serve, talk, written, sent):
    service = await serve(good())
    await talk(a=(CHAT, f"http://127.0.0.1:{service.port}{written}")).ask()
    (received,) = service.requests
    assert (received.target, received.headers["host"]) == (sent, f"127.0.0.1:{service.port}")


async def test_proxy_variables(monkeypatch, serve, talk):
    trio.socket.set_custom_hostname_resolver(Loopback())
    service, proxy = await serve(good()), await serve(good(), error(407, ""))
    named = f"models.test:{service.port}"
    for variable in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(variable, f"me:secret@127.0.0.1:{proxy.port}")
    await talk(a=(CHAT, f"http://{named}")).ask()
    said = await failure(talk(a=(CHAT, f"https://{named}")).ask())
    assert [received.target for received in proxy.requests] == [f"http://{named}/chat/completions", named]
    assert "through the proxy: 407" in said and KEY not in str(proxy.requests[1])
    assert all("proxy-authorization" in received.headers for received in proxy.requests)

    await talk(a=(CHAT, service.url)).ask()
    monkeypatch.setenv("NO_PROXY", "example.invalid, .test")
    await talk(a=(CHAT, f"http://{named}")).ask()
    assert (len(service.requests), len(proxy.requests)) == (2, 2)

    monkeypatch.delenv("NO_PROXY")
    monkeypatch.setenv("HTTP_PROXY", "ftp://me:secret@127.0.0.1")
    said = await failure(talk(a=(CHAT, f"http://{named}")).ask())
    assert "proxy variable" in said and "secret" not in said


@pytest.mark.parametrize("host", ["a..test", "a" * 70 + ".test", "xn--.test", "bü cher.test"])
async def test_a_mistyped_host_is_named_as_such(host, talk):
    trio.socket.set_custom_hostname_resolver(Loopback())
    assert "Check the endpoint's address" in await failure(talk(a=(CHAT, f"http://{host}:1")).ask())
