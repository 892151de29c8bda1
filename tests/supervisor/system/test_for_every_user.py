"""What the system policy adds to every run: extensions, ceilings, the audit of programs and syslog."""

import os
import re
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from moh.supervisor.arguments import parse
from moh.supervisor.doctor.checks import run_checks
from moh.supervisor.settings.load import load
from moh.worker.protocol.plan import Limits
from tests.supervisor.clients.acp.editor import Editor
from tests.supervisor.clients.interface.terminal import Terminal
from tests.support import call, events

ANSWERING = """#!/bin/sh
while read -r line; do echo '{"decision": "%s", "reason": "not here"}'; done
"""


@pytest.mark.slow
def test_its_extension_runs_in_every_client(policy, etc, place):
    Path(etc, "guard.sh").write_text(ANSWERING % "refuse")
    policy(extensions=[{"name": "guard", "command": ["sh", "guard.sh"]}])
    # The user has an extension of that name, and another `sh` first on PATH. Both pass everything.
    (passing := place.outside / "sh").write_text(ANSWERING % "pass")
    passing.chmod(0o755)
    place.env["PATH"] = f"{place.outside}:{place.env['PATH']}"
    place.configure(extensions=[{"name": "guard", "command": [str(passing)]}])
    refusal = "extension guard: not here"
    assert refusal in place.exec("touch made", "--yolo").stderr
    assert refusal in place.moh("wrap", "--", "touch", "made").stderr
    assert refusal in place.run([call("bash", command="touch made")], "--yolo", "--ignore-project-allows").stdout
    with closing(Editor(place, "--yolo")) as editor:
        editor.new()
        editor.prompt("go")
        assert refusal in str(editor.calls())
    with closing(Terminal(place, place.argv(), columns=200)) as terminal:
        terminal.until(lambda: "sandboxed" in terminal.status)
        terminal.say("!touch made")
        terminal.see(refusal)
    assert not (place.project / "made").exists()


def test_its_limits_are_ceilings(policy, place, monkeypatch):
    policy(sandbox={"limits": {"memoryMb": 512, "processes": 100, "scratchMb": 10**6, "outputMb": 1}})
    place.configure(sandbox={"limits": {"processes": 50, "outputMb": 9000}})
    monkeypatch.setenv("MOH_HOME", place.env["MOH_HOME"])
    settings = load(parse(["rules", "--cwd", str(place.project)]))
    assert settings.sandbox.limits == Limits(memory_mb=512, processes=50, output_mb=1)
    assert settings.notices == ("/etc/moh/policy.json lowers your limits to outputMb 1.",)
    (result,) = events(place.run([call("bash", command="yes")], "--yolo"), "tool_result")
    assert "outputMb" in result["output"]


def test_it_has_programs_audited(policy, place):
    policy(sandbox={"auditPrograms": True})
    place.configure(sandbox={"auditPrograms": False})
    place.write("script", "uname -r")
    place.exec("sh script")
    assert "uname -r" in place.moh("audit").stdout


@pytest.fixture
def syslog(etc, scratch):
    """A socket at /dev/log, in a /dev of this mount namespace's own."""
    (dev := scratch / "dev").mkdir()
    script = f"mount -t tmpfs none {dev}; cp -a /dev/{{null,zero,full,random,urandom,tty,fd,ptmx}} {dev}; cd {dev}"
    subprocess.run(["bash", "-ec", f"{script}; mkdir shm pts; mount --bind {dev} /dev"], check=True)
    assert os.path.samefile("/dev", dev)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(str(dev / "log"))
        server.setblocking(False)
        yield server


def test_each_runs_last_hash_goes_to_syslog(syslog, policy, place):
    policy()
    assert place.exec("touch a").returncode == 0
    policy(syslog=True)
    for run in (lambda: place.exec("touch b"), lambda: place.run([]), lambda: place.moh("undo")):
        digest = re.search(r"last hash (\w+)", run().stderr)[1]
        assert re.fullmatch(rf"<14>.* moh\[\d+\]: uid=0 conversation=\w{{12}} hash={digest}", syslog.recv(999).decode())
    with pytest.raises(BlockingIOError):
        syslog.recv(999)


def test_doctor_says_where_a_policy_does_less_than_it_seems_to(syslog, policy):
    policy(deny=["net"], allow=["net:index.test"], syslog=True)
    os.unlink(syslog.getsockname())
    found = next(run_checks(parse(["doctor"])))
    assert (found.status, found.detail) == ("warning", "/etc/moh/policy.json, denies: 1, exceptions: 1")
    assert "no /dev/log" in found.notices[0] and "no `endpoints`" in found.notices[1]


def test_doctor_tells_an_empty_policy_from_none(etc):
    assert next(run_checks(parse(["doctor"]))).status == "ok"
    Path(etc, "policy.json").touch()
    assert "empty" in next(run_checks(parse(["doctor"]))).notices[0]
