"""A deny of `git push` holds for git's other ways to push, and leaves fetching alone."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.worker.shell import expect

REMOTE = """mkdir part; touch part/file; git add part; git commit -qm start
git init -q --bare .git/remote; git remote add origin $PWD/.git/remote; git push -q origin main"""


@pytest.fixture
def port(anywhere):
    """Where the repositories in .git are served over HTTP."""

    class Backend(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            env = anywhere.env | {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
            env |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "REMOTE_USER": "test"}
            env |= {"GIT_PROJECT_ROOT": f"{anywhere.project}/.git", "GIT_HTTP_EXPORT_ALL": "1"}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = subprocess.check_output(
                ["git", "http-backend"], input=body, env=env, user=anywhere.machine.user, cwd="/"
            )
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Backend) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


def test_no_way_to_push_gets_through_but_the_allowed_one(anywhere, port):
    anywhere.host(REMOTE)
    url, allowed = f"http://127.0.0.1:{port}/remote", "git push origin main:allowed"
    expect(
        anywhere,
        *("--deny", "bash:git push", "--allow", f"bash:{allowed}", "--allow", f"net:localhost:{port}"),
        fails=[
            "git send-pack .git/remote main:refs/heads/a",
            "$(git --exec-path)/git-send-pack .git/remote main:refs/heads/b",
            "git -c alias.up=send-pack up .git/remote main:refs/heads/c",
            "git subtree push --prefix part origin d",
            "printf 0000 | git receive-pack .git/remote",
            f"echo | git remote-http origin {url}",
            f"echo | $(git --exec-path)/git-remote-https origin {url}",
            "git fetch --upload-pack='git send-pack .git/remote main:refs/heads/e; false' origin",
        ],
        works=[
            *(allowed, "git fetch origin", f"git fetch {url}", f"git pull {url} main", f"git ls-remote {url}"),
            f"git -c alias.get=fetch get {url}",
            f"git clone {url} copy && cd copy && git remote show origin && git commit --allow-empty -m x && {allowed}",
        ],
    )
    assert anywhere.host("git -C .git/remote branch --format='%(refname:short)'").split() == ["allowed", "main"]
