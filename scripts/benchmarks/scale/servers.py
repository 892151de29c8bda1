"""MCP servers with many tools or large results, over stdio and over HTTP."""

import json
import shutil
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from scripts.benchmarks.scale.clients import subcommands
from scripts.benchmarks.scale.turns import LINE, Turn, timed
from tests.supervisor.mcp import small_server
from tests.support import call


class _Handler(BaseHTTPRequestHandler):
    """The small server over Streamable HTTP. Like the SDKs' servers, it keeps connections and answers with events."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, body = 400 if "id" in request else 202, b""
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            result = small_server.answer(request["method"], request.get("params") or {})
            message = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
            status, body = 200, f"data: {message}\n\n".encode()
        self.send_response(status)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def _stdio(place, tools):
    server = shutil.copy(small_server.__file__, place.outside)
    place.configure(mcpServers={"s": {"command": sys.executable, "args": [server], "env": {"EXTRA": str(tools)}}})
    yield


@contextmanager
def _http(place, tools):
    extra = {f"extra{n}": str for n in range(tools)}
    with patch.dict(small_server.TOOLS, extra), ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/mcp"
        place.configure(mcpServers={"s": {"url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}})
        place.env["TOKEN"] = "tok-4f9a1c77e2b05d38"  # So that each request and reply passes the edge.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield
        finally:
            server.shutdown()


def _tools(serving, place, count):
    turn = timed(place, Turn([call("s__echo", text="hi")] * 20, 20))

    @serving(place, count)
    def served():
        return turn() | subcommands(place, {"mcp": f"extra{count - 1}"})

    return served


def _result(serving, place, megabytes):
    file = place.write("file", LINE * (megabytes << 14))
    turn = timed(place, Turn([call("s__read", path=str(file))], 1))
    return serving(place, 0)(turn)


FEATURES = {
    "{:,} MCP tools": (partial(_tools, _stdio), 50),
    "{:,} MCP tools over HTTP": (partial(_tools, _http), 50),
    "an MCP result of {:,} MB": (partial(_result, _stdio), 1),
    "an MCP result of {:,} MB over HTTP": (partial(_result, _http), 1),
}
