"""Whole runs of the real program."""

import re
import subprocess
import sys

import psutil
import pytest

from moh.supervisor.gate.step import StepFailed
from moh.supervisor.sandbox.chromium import find_chromium
from tests.netns import PRIVATE, PUBLIC
from tests.support import call, events, eventually
from tests.worker.steps.web.conversation import Conversation

pytestmark = pytest.mark.usefixtures("chromium")

APP = '''
import http.server, pathlib, socket, sys, time

while sys.argv[1:] == ["wait"]:
    socket.socket().connect_ex(("127.0.0.1", 8123)) or sys.exit()
    time.sleep(0.05)

FORM = b"""<!doctype html><form method=post action=/order enctype=multipart/form-data>
<input name=name aria-label=Name><input type=file name=photo aria-label=Photo><button>Order</button></form>
<a href=/prices.csv download>Prices</a>"""

class App(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"tea,3" if self.path == "/prices.csv" else FORM)

    def do_POST(self):
        pathlib.Path("order").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

http.server.ThreadingHTTPServer(("127.0.0.1", 8123), App).serve_forever()
'''
URL = "http://localhost:8123/"
# Playwright numbers a page's elements in order.
NAME, PHOTO, ORDER, PRICES = "e3", "e4", "e5", "e6"
SCRIPT = [
    call("bash", command="python3 app.py", background=True),
    call("bash", command="python3 app.py wait"),
    call("fetch", url=URL),
    call("browser", action="navigate", url=URL),
    call("browser", action="snapshot"),
    call("browser", action="download", ref=PRICES, path="prices.csv"),
    call("browser", action="type", ref=NAME, text="Ada"),
    call("browser", action="upload", ref=PHOTO, path="photo.txt"),
    call("browser", action="click", ref=ORDER),
]
SERVER = "--allow=bash:python3 app.py"


def with_app(place):
    place.write("app.py", APP)
    place.write("photo.txt", "a picture of tea")
    return place


def test_a_model_tries_its_web_app(net, anywhere):
    place = with_app(anywhere)
    public, private = net.web(PUBLIC, name="docs.test"), net.web(PRIVATE, name="inside.test")
    hosts_own = net.web("127.0.0.1", 8124)
    elsewhere = [
        reply
        for url in ("http://docs.test/", "http://inside.test/", "http://localhost:8124/")
        for reply in (call("fetch", url=url), call("browser", action="navigate", url=url))
    ]
    rules = [f"--allow=browser:{verb} {URL}**" for verb in ("type", "upload", "click", "download")]
    done = place.run([*SCRIPT, *elsewhere], SERVER, *rules, "--allow=write:prices.csv")
    results = events(done, "tool_result")
    assert [result["status"] for result in results] == ["ok"] * (len(SCRIPT) + 2) + ["refused"] * 4, done.stdout
    assert f"[Prices]({URL}prices.csv)" in results[2]["output"]
    assert (place.project / "prices.csv").read_text() == "tea,3"
    assert re.search(r'Ada\n.*filename="photo.txt".*a picture of tea', (place.project / "order").read_text(), re.DOTALL)
    assert (public.paths.count("/"), private.connections, hosts_own.connections) == (2, 0, 0)
    assert events(done, "blocked") == []
    assert set(net.lookups) <= {"docs.test", "inside.test"}


def test_without_the_rules_each_act_is_refused(net, place):
    done = with_app(place).run(SCRIPT, SERVER)
    assert [result["status"] for result in events(done, "tool_result")] == ["ok"] * 5 + ["refused"] * 4
    assert events(done)[-1]["remedies"] == [f"browser:{URL}**"]
    assert not {"order", "prices.csv"} & {path.name for path in place.project.iterdir()}


def test_no_chromium_outlives_a_killed_moh(net, place):
    with Conversation(place) as moh:
        moh.do("snapshot")
        running = moh.chromiums()
        assert running
        moh.process.kill()
    eventually(lambda: not psutil.wait_procs(running, 0)[1])


def test_a_missing_or_broken_chromium_says_what_to_do(place):
    look = [call("browser", action="snapshot")]
    place.configure(browser={"chromium": "/nowhere/chromium"})
    assert "Install it (apt-get install chromium)" in events(place.run(look), "tool_result")[0]["output"]
    (program := place.outside / "chromium").write_text("#!/bin/sh\necho no libnss3 >&2; exit 1\n")
    program.chmod(0o755)
    place.configure(browser={"chromium": str(program)})
    assert re.search("(?s)did not start.*no libnss3", events(place.run(look), "tool_result")[0]["output"])


def test_the_browsers_jail_hides_a_project_that_lies_in_a_readable_folder(anywhere):
    """As one under /usr/src or /opt does. The program in Chromium's place reports what it can read."""
    place = anywhere
    files = [place.write("code.txt", "of the project"), place.outside / "other.txt"]
    files[1].write_text("beside it")
    (program := place.outside / "chromium").write_text(f"#!/bin/sh\ncat {files[0]} {files[1]} >&2; exit 1\n")
    program.chmod(0o755)
    place.configure(browser={"chromium": str(program)}, sandbox={"read": [str(place.root)]})
    (result,) = events(place.run([call("browser", action="snapshot")]), "tool_result")
    assert "beside it" in result["output"]
    assert "of the project" not in result["output"]


def test_a_missing_playwright_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(StepFailed, match=r"pip install '\.\[browser\]'"):
        find_chromium(None, "/project")


def test_a_run_that_uses_neither_loads_neither():
    program = "import sys, moh.worker.main, moh.supervisor.agent.tools.builtin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "moh.worker.process.runner" in loaded
    assert not {"playwright", "html_to_markdown", "h11"} & set(loaded)
