"""Calls of one reply that only read."""

# ruff: noqa: F811

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio

from moh.supervisor.conversations.events import DROPPED, Cancelled, ToolResult
from moh.supervisor.gate.client import No, Once
from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.agent.test_loop import calls, results
from tests.supervisor.agent.tools.using import read
from tests.supervisor.driving import conversation
from tests.support import events


def test_reads_overlap_keep_their_order_and_wait_for_a_change(place, endpoint):
    second_came = threading.Event()

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/second":
                second_came.set()
            self.send_response(200 if second_came.wait(20) else 500)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(self.path.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        fetches = [("fetch", {"url": f"http://{host}/{page}"}) for page in ("first", "second")]
        endpoint.replies = [says(*fetches, read("a"), ("write", {"path": "a", "content": "new"}), read("a"))]
        done = place.moh("run", "--auto-accept", "--allow", f"net:{host}", "--allow", f"fetch:http://{host}", "go")
        server.shutdown()
    logged = events(done, "tool_result")
    assert [each["callId"] for each in logged] == [each["callId"] for each in events(done, "tool_call")]
    assert [each["status"] for each in logged] == ["ok", "ok", "error", "ok", "ok"]
    assert f"✓ fetch http://{host}/first\n✓ fetch http://{host}/second\n✕ read a" in done.stderr


def outside(place, *names):
    for name in names:
        (place.outside / name).write_text(name)
    return calls(*(read(str(place.outside / name)) for name in names))


async def test_questions_come_in_order_and_a_no_drops_the_later_ones(here):
    async with conversation(here) as talk:
        talk.answers, talk.replies = [Once(), No()], [outside(here, "a", "b", "c"), ()]
        assert await talk.engine.turn("go", 5)
    assert [question.action.path[-1] for question in talk.questions] == ["a", "b"]
    first, second, third = results(talk)
    assert (first.output, second.status, third.output) == ("1\ta", "refused", DROPPED)


async def test_an_interrupt_answers_every_call(here):
    async with conversation(here) as talk:
        with trio.CancelScope() as turn:

            async def interrupt(question):
                turn.cancel()
                await trio.sleep_forever()

            talk.answer, talk.replies = interrupt, [outside(here, "a", "b", "c")]
            await talk.engine.turn("go", 5)
        assert [type(event) for event in talk.events[-4:]] == [ToolResult] * 3 + [Cancelled]
