"""A model's endpoint on loopback, for tests of what the real program sends."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import pytest

from tests.supervisor.providers.streams import Said, chat, sse

_ids = count()


def says(*calls, text="", thought=None):
    """A reply. Each call is a tool's name and its arguments."""
    made = tuple((f"call_{next(_ids)}", name, json.dumps(arguments)) for name, arguments in calls)
    return Said(text or ("" if calls else "done"), made, thought)


class Endpoint(HTTPServer):
    """Gives its `replies` in order, and then a closing one. A reply may be a function that gives one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.replies, self.bodies, self.sizes = [], [], []
        self.input_tokens = 1000  # What each request is said to have taken.

    def serve(self, place, **settings):
        url = f"http://127.0.0.1:{self.server_port}/v1"
        place.configure(
            provider="mock/m", endpoints=[{"name": "mock", "type": "openai-compat", "baseUrl": url, **settings}]
        )

    def system(self, request=-1):
        return self.bodies[request]["messages"][0]["content"]

    def told(self, request=-1):
        """The text of a request's messages, without the system prompt."""
        return "\n".join(str(message.get("content")) for message in self.bodies[request]["messages"][1:])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, size = self.server, int(self.headers["content-length"])
        body = json.loads(self.rfile.read(size))
        if not self.path.endswith("/chat/completions"):
            self.send_error(404)
            return
        server.bodies.append(body)
        server.sizes.append(size)
        reply = server.replies.pop(0) if server.replies else says()
        events = chat(reply() if callable(reply) else reply)
        for event in events:
            if isinstance(event, dict) and event.get("usage"):
                event["usage"]["prompt_tokens"] = server.input_tokens
        self.send_response(200)
        self.end_headers()
        self.wfile.write(sse(events))

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(place):
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.serve(place)
        yield server
        server.shutdown()
