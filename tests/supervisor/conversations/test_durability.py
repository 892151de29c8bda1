"""Kills, a full disk, a second writer and keys, through the real program."""

import json
import os
import random
import resource
import subprocess
import time
from collections import Counter

import pytest

from tests.support import call, events

STEPS = [call("bash", command=f"echo {number} >> ran.txt") for number in range(8)]
RUN = ("run", "--allow", "bash", "go")


def launch(place):
    return subprocess.Popen(
        place.argv(*RUN), cwd=place.project, env=place.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def saved(place):
    return b"".join(path.read_bytes() for path in place.moh_home.glob("state/conversations/**/*.jsonl"))


def complete(lines):
    return lines[: lines.rfind(b"\n") + 1]


def ran(place):
    path = place.project / "ran.txt"
    return path.read_text().split() if path.exists() else []


def assert_resumes(place, printed):
    """What was printed was saved, what ran was logged first, and resuming answers each call without running any."""
    before = complete(saved(place))
    assert before.startswith(complete(printed))
    resumed = place.run([], "--resume", "--allow", "bash")
    if b'"user_message"' not in before:
        assert (resumed.returncode, ran(place)) == (2, [])
        return
    assert resumed.returncode == 0, resumed.stderr
    assert saved(place) == before + resumed.stdout.encode()
    assert not events(resumed, "tool_call")

    log = [json.loads(line) for line in saved(place).splitlines()]
    granted = [event["action"].split()[1] for event in log if event["type"] == "permission_granted"]
    results = [event for event in log if event["type"] == "tool_result"]
    assert ran(place) == granted[: len(ran(place))]
    assert sum(result["status"] == "ok" for result in results) <= len(ran(place))
    assert Counter(r["callId"] for r in results) == Counter(c["id"] for event in log for c in event.get("calls", ()))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOH_KILL_RUNS", 4))))
def test_a_run_killed_at_any_moment_resumes(place, seed):
    rng = random.Random(seed)
    place.record(*STEPS)
    with launch(place) as process:
        printed = b"".join(process.stdout.readline() for _ in range(rng.randrange(5 * len(STEPS))))
        time.sleep(rng.uniform(0, 0.003 if printed else 0.3))
        process.kill()
        printed += process.stdout.read()
    assert_resumes(place, printed)


def test_a_running_conversation_cannot_be_resumed_until_it_is_killed(place):
    place.record(call("bash", command="echo 0 >> ran.txt; sleep 30"))
    with launch(place) as process:
        try:
            while not ran(place):
                assert process.poll() is None
                time.sleep(0.01)
            second = place.run([], "--resume", "--allow", "bash")
        finally:
            process.kill()
    assert (second.returncode, second.stdout) == (2, "")
    assert "open in another moh" in second.stderr
    [result] = events(place.run([], "--resume", "--allow", "bash"), "tool_result")
    assert (result["status"], ran(place)) == ("interrupted", ["0"])
    assert "outcome unknown" in result["output"]


def test_a_full_disk_stops_the_turn_before_an_unlogged_action(place):
    whole = place.run(STEPS, "--allow", "bash").stdout.encode()
    place.host("rm -r ran.txt $MOH_HOME/state/conversations")
    room = whole.index(b'"action":"bash:echo 4')  # It runs out while the verdict for that step is written.

    full = place.run(
        STEPS, "--allow", "bash", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert full.returncode == 1
    assert "cannot save the conversation" in full.stderr and "Traceback" not in full.stderr
    assert ran(place) == ["0", "1", "2", "3"]
    *printed, last = full.stdout.encode().splitlines(keepends=True)
    assert json.loads(last)["type"] == "error"  # There was no room to save this one.
    assert_resumes(place, b"".join(printed))


def test_a_key_that_a_command_prints_reaches_neither_log_nor_output(place):
    place.env["OPENAI_API_KEY"] = "sk-test-0123456789"
    place.write("notes", "key: sk-test-0123456789")
    done = place.run([call("bash", command="cat notes")], "--allow", "bash")
    assert events(done, "tool_result")[0]["output"] == "key: [redacted]"
    assert "sk-test" not in done.stdout + done.stderr + saved(place).decode()


def test_saved_stdout_and_the_log_count_as_one_conversation(place):
    (place.outside / "first").write_text(place.run(STEPS[:2], "--allow", "bash").stdout)
    assert place.exec("true").returncode == 0
    (place.outside / "second").write_text(place.run(STEPS[:1], "--resume").stdout)
    for folder, calls in (place.outside, 3), (place.root, 4):
        total = json.loads(place.moh("usage", "tools", "--json", "--from", folder).stdout)["total"]
        assert (total["calls"], total["refusals"]) == (calls, 1)
    assert [each["kind"] for each in json.loads(place.moh("sessions", "--json").stdout)].count("conversation") == 1
