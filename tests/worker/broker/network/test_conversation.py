"""Questions about connections, and the servers that a conversation starts."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.netns import PRIVATE, PUBLIC, PUBLIC_2
from tests.support import eventually
from tests.worker.broker.network.checks import command
from tests.worker.process.test_lifetime import survivors
from tests.worker.process.test_stopped_supervisor import UNTIL_STOPPED, find_shell

STRANGER = 4999


class Person:
    def __init__(self, process):
        self.process = process

    def type(self, value):
        print(json.dumps(value), file=self.process.stdin, flush=True)

    def sees(self, kind):
        found, text = json.loads(self.process.stdout.readline())
        assert found == kind, text
        return text

    def answers(self, question, key):
        assert self.sees("question") == question
        self.type(key)

    def runs(self, command, *answers, **more):
        self.type({"command": command, **more})
        for question, key in answers:
            self.answers(question, key)
        return self.sees("result")


@contextmanager
def conversation(place, *flags, allow_bash=True):
    flags = ("--allow=bash", *flags) if allow_bash else flags
    place.hand_over()
    argv = [*place.machine.prefix, sys.executable, Path(__file__).with_name("attended.py"), *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=place.project, env=place.env, **pipes) as process:
        (watchdog := threading.Timer(60, process.kill)).start()
        try:
            yield Person(process)
        finally:
            watchdog.cancel()
    assert process.returncode == 0


def server(place, port):
    """Also one on a Unix socket of the same name."""
    place.write("index.html", "served")
    return command(place, [f"serve('{port}', AF_UNIX) and host_files({port})"])


def visit(port, user, host="localhost", tries=1):
    for _ in range(tries):
        argv = ["curl", "-qs", "--noproxy", "*", f"http://{host}:{port}/"]
        if page := subprocess.run(argv, user=user, capture_output=True, text=True).stdout:
            break
        time.sleep(0.05)
    return page


def test_ask_pauses_a_connection_and_nothing_leaves_before_the_answer(net, anywhere):
    net.web(PUBLIC, name="one.test")
    closed = net.web(PUBLIC_2, name="two.test"), net.web(PRIVATE, name="inner.test")
    net.hosts("127.0.0.1 app.test")
    anywhere.configure(permissions={"overrides": {"tools": {"net": "ask"}}})
    own = command(anywhere, ["serve(('', 0)) and dial('app.test', held[0].getsockname()[1]).close()"])
    with conversation(anywhere) as person:
        person.type({"command": "curl -s one.test one.test"})
        assert person.sees("question") == "net:one.test:80"
        assert not net.lookups
        person.type("y")
        assert person.sees("result").count(PUBLIC) == 2
        assert "said no" in person.runs("curl -s two.test two.test", ("net:two.test:80", "n"))
        assert "said no" in person.runs(f"curl -s {PUBLIC_2}", (f"net:{PUBLIC_2}:80", "n"))
        assert "private address" in person.runs("curl -s inner.test", ("net:inner.test:80", "y"))
        assert PUBLIC in person.runs("curl -s one.test", ("net:one.test:80", "a"))
        assert PUBLIC in person.runs("curl -s one.test")
        assert person.runs(own) == "[null]\n"
    assert [site.connections for site in closed] == [0, 0]
    assert set(net.lookups) == {"one.test", "inner.test"}


def test_the_conversations_servers_are_reached_from_all_its_jails(net, anywhere):
    serve, granted = server(anywhere, 8123), f"{anywhere.outside}/note"
    later = command(anywhere, ["get('localhost', 8123)", "unix('8123')"])
    with conversation(anywhere, "--deny=net", "--deny=net:localhost") as person:
        for _ in ("first", "after the worker was lost"):
            assert "running" in person.runs(f"rm -f 8123; {serve}", background=True)
            assert "served" in person.runs("until curl -s localhost:8123; do sleep 0.05; done")
            assert json.loads(person.runs(later)) == ["served", "connected"]
            assert person.runs("curl -s localhost:8123", (f"write:{granted}", "y"), paths=[granted]) == "served"
            workers = psutil.Process(person.process.pid).children(recursive=True)
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            assert any(person.runs("echo back") == "back\n" for _ in range(50))


def test_the_host_reaches_a_server_after_a_rule_or_a_yes_and_as_the_same_user(net, anywhere):
    user, (ruled, agreed, refused) = anywhere.machine.user, (server(anywhere, port) for port in (8001, 8002, 8003))
    with conversation(anywhere, "--allow=net:localhost:8001") as person:
        if not anywhere.namespaces:  # Loopback is the host's own, and the server is held to it.
            person.runs(ruled, background=True)
            assert visit(8001, user, tries=100) == "served"
            return
        person.type({"command": ruled, "background": True})
        assert sorted(json.loads(person.process.stdout.readline())[0] for _ in range(2)) == ["notice", "result"]
        person.runs(refused, background=True)
        person.answers("net:localhost:8003", "n")
        person.runs(agreed, background=True)
        assert person.sees("question") == "net:localhost:8002"
        assert visit(8002, user) == ""
        person.type("y")
        assert "http://localhost:8002/" in str(person.sees("notice"))
        assert [visit(port, user, tries=100) for port in (8001, 8002)] == ["served", "served"]
        assert [visit(8003, user), visit(8001, STRANGER), visit(8001, user, PUBLIC)] == ["", "", ""]


def test_the_clock_stops_for_a_question_and_a_stopped_moh_asks_none(net, anywhere):
    net.web(PUBLIC)
    anywhere.configure(permissions={"overrides": {"tools": {"net": "ask"}}})
    with conversation(anywhere) as person:
        person.type({"command": f"curl -s {PUBLIC}; {UNTIL_STOPPED}; curl -s {PUBLIC}:81; sleep 300", "timeout": 2})
        assert person.sees("question") == f"net:{PUBLIC}:80"
        time.sleep(2.2)
        person.type("y")
        eventually((anywhere.project / "started").exists)
        shell = psutil.Process(find_shell(person.process))
        person.process.send_signal(signal.SIGSTOP)
        anywhere.write("stopped", "")
        left = survivors([shell])
        person.process.send_signal(signal.SIGCONT)
        assert left == []
        result = person.sees("result")
        assert PUBLIC in result and "timeout of 2 s" in result
