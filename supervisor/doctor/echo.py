"""A server on loopback that stands for a secret's host. It repeats the credential that it was sent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer


@contextmanager
def echo_server(value: str) -> Iterator[int]:
    """Gives its port. A reply says `accepted` if the request held the value."""

    class Echo(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            given = self.headers["Authorization"] or ""
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{'accepted' if given == value else 'unknown'} {given}\n".encode())

        do_DELETE = do_GET

        def log_message(self, *_: object, **__: object) -> None:
            pass

    with TCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
