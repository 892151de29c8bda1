"""A model service on loopback that makes given tool calls, one a reply, in either of OpenAI's streaming protocols.

Its replies are made beforehand and it parses no request, so the time between two requests is the agent's.
"""

import json
import re
import socket
import threading
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from tests.supervisor.providers.streams import STREAMS, Said, sse

_ID = b"call_number"
_NUMBER = re.compile(rb"\d+")


def _response(protocol, said):
    body = sse(STREAMS[protocol](said))
    return b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        length = 0
        with suppress(ConnectionError):
            for line in self.rfile:
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
                elif line == b"\r\n":
                    self.server.hear(self.connection, self.rfile.read(length))
                    length = 0


class ScriptedModel(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, calls, protocol="openai-compat", last="done"):
        """`calls` are pairs of a tool's name and its arguments. `last` is the text of the last reply."""
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.asked = []  # When each request came, in milliseconds.
        self.request = b"{}"  # The latest.
        made = [(f"{_ID.decode()}{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls)]
        self._replies = [_response(protocol, Said("", (call,), None)) for call in made]
        self._replies.append(_response(protocol, Said(last, (), None)))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.socket.shutdown(socket.SHUT_RDWR)  # Wakes the serving thread.
        self.shutdown()
        self.server_close()

    def serve_to(self, place, **settings):
        endpoint = {"name": "scripted", "type": "openai-compat", "baseUrl": self.url, **settings}
        place.configure(provider="scripted/model", endpoints=[endpoint])

    def hear(self, connection, request):
        if b'"tools"' not in request:  # Some agents ask for a title on the side.
            connection.sendall(self._replies[-1])
            return
        self.asked.append(1000 * time.perf_counter())
        self.request, latest = request, request.rfind(_ID)
        step = 0 if latest < 0 else int(_NUMBER.search(request, latest)[0]) + 1
        self.answer(connection, step, self._replies[step])

    def answer(self, connection, step, reply):
        connection.sendall(reply)

    def results(self):
        """What came back for each call, as JSON text."""
        request = json.loads(self.request)
        items = request.get("messages") or request.get("input", [])
        return [json.dumps(item) for item in items if "tool_call_id" in item or "output" in item]
