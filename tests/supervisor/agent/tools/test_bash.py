import pytest

from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.agent.tools.using import bash, job, outputs, results, sleepers


def test_commands(place):
    place.host("git commit -q --allow-empty -m first")
    cases = [
        (bash("echo out; echo err >&2; exit 3"), "error", "out\nerr\n[Exit code 3.]"),
        (bash("cd /tmp; export A=1; set -e"), "ok", ""),
        (bash('echo "$PWD:$A"'), "ok", f"{place.project}:\n"),
        (bash("read -r x || cat; [ -t 0 ] || [ -t 1 ] || echo none"), "ok", "none\n"),
        (bash("git log --format=%s"), "ok", "first\n"),
        (bash("git commit --allow-empty 2>/dev/null"), "error", "[Exit code 1.]\n[Files: changed .git/.]"),
        (bash(r"printf 'a\xff'"), "ok", "a\ufffd"),
        (bash("kill -9 $$"), "error", "[Exit code 137.]"),
        (bash("echo a > >(cat); wait $!"), "ok", "a\n"),
    ]
    found = results(place, [call for call, *_ in cases], "--allow", "bash")
    assert [(each["status"], each["output"]) for each in found] == [case[1:] for case in cases]


def test_a_flood_keeps_its_head_and_tail(place):
    calls = [bash("seq 3000000"), bash("echo next"), bash("grep -a dropped $TMPDIR/output-*")]
    flood, after, gap = outputs(place, calls, "--allow", "bash")
    size = int(place.host("seq 3000000 | wc -c"))
    assert gap == f"[... {size - (16 << 20) - 15_000:,} bytes of output dropped ...]\n"
    head, tail = flood.split("\n[... over 16 MB of output dropped ...]\n[Its first 16 MB and its end are in $TMPDIR/")
    assert head.startswith("1\n2\n")
    assert tail.endswith("2999999\n3000000\n")
    assert after == "next\n"


def test_a_timeout_ends_the_whole_tree_and_returns_what_was_printed(anywhere):
    stubborn = "exec 9<.; flock 9; trap '' TERM HUP; echo partial; setsid sleep 300 & sleep 300 | cat"
    calls = [bash(stubborn, timeout=1), bash("flock -n . echo free")]
    timed_out, after = results(anywhere, calls, "--allow", "bash")
    assert timed_out["status"] == "timeout"
    assert timed_out["output"] == "partial\n[The command was ended at its timeout of 1 s.]"
    assert after["output"] == "free\n"


def test_what_a_command_leaves_running_becomes_a_job(place):
    calls = [
        bash("(until [ -e go ]; do sleep 0.02; done; echo late) & echo now"),
        bash("touch go"),
        job("read", 1, wait=30),
        bash("sleep 300 &", timeout=1),
        job("read", 2, wait=30),
        bash("nohup sleep 300 >/dev/null 2>&1 &"),
    ]
    left, other, late, _, expired, _ = outputs(place, calls, "--allow", "bash")
    assert left == "now\n[What it left running is job 1, and ends when the 120 s are up.]"
    assert (other, late) == ("[Files: added go.]", "Job 1: exited with code 0.\nlate\n")
    assert expired == "Job 2: ended at its timeout."
    assert not sleepers(place)


def test_jobs_start_read_and_stop_and_none_outlives_moh(place):
    waits = "exec 9<.; flock 9; until [ -e go ]; do sleep 0.02; done; echo second; touch said; sleep 300"
    cases = [
        (job("list"), "No jobs."),
        (bash(waits, background=True), "Job 1: running."),
        (bash("touch go; until [ -e said ]; do sleep 0.02; done"), "[Files: added go.]"),
        (job("read", 1), "Job 1: running.\nsecond\n"),
        (job("read", 1), "Job 1: running."),
        (job("stop", 1), "Job 1: stopped.\n[Files: added said.]"),
        (bash("flock -n . echo free"), "free\n"),
        (bash("exit 4", background=True), "Job 2: exited with code 4."),
        (job("stop", 2), "Job 2: exited with code 4."),
        (bash("sleep 300", background=True, timeout=0.1), "Job 3: ended at its timeout."),
        (bash("setsid sleep 300", background=True), "Job 4: running."),
    ]
    calls = [call for call, _ in cases] + [job("list"), job("read", 5), job("stop")]
    *told, listed, unknown, unnamed = outputs(place, calls, "--allow", "bash")
    assert told == [expected for _, expected in cases]
    assert listed.endswith("3: ended at its timeout: sleep 300\n4: running: setsid sleep 300")
    assert "no job with that id" in unknown
    assert unnamed == unknown
    assert not sleepers(place)


def test_there_is_a_most_jobs(place):
    *_, last, over, background = outputs(
        place, [bash("sleep 300 &")] * 33 + [bash("true", background=True)], "--allow", "bash"
    )
    assert "is job 32" in last
    assert over == "[What it left running was ended.]"
    assert "32 jobs are running" in background


@pytest.mark.slow
def test_only_the_latest_ended_jobs_keep_unread_output(place):
    calls = []
    for number in range(1, 35):  # Each prints only after its step, when the next one lets it.
        calls += [bash(f"mkfifo {number}; {{ read <{number}; echo late; }} &"), bash(f"echo >{number}")]
        if number > 2:
            calls.append(job("read", number, wait=30))
    *_, first, second = outputs(place, [*calls, job("read", 1), job("read", 2)], "--allow", "bash")
    assert "5 bytes of its output were dropped unread" in first
    assert "late" in second


def test_malformed_arguments_go_back_to_the_model(place):
    cases = [
        (("shell", {}), "There is no tool 'shell'"),
        (("bash", '{"command": "ls'), "Bad arguments"),
        (("bash", "[]"), "Bad arguments"),
        (("bash", "[" * 100_000), "Bad arguments"),
        (("bash", '{"command": "\\ud800"}'), "Bad arguments"),
        (("bash", ""), "missing required field `command`"),
        (("bash", {"cmd": "ls"}), "takes a JSON object with: command, timeout"),
        (bash(["ls"]), "Expected `str`"),
        (bash("ls", timeout=0), "Bad arguments"),
        (bash("ls", timeout="nan"), "Bad arguments"),
        (bash("echo a\0; b"), "NUL"),
        (("read", {"path": "a\0"}), "Bad arguments"),
        (("read", {"path": "a\0\n"}), "Bad arguments"),
        (("read", {"path": ""}), "Bad arguments"),
        (("read", {"path": "x" * 300}), "too long"),
        (("read", {"path": "a", "offset": -1}), "Bad arguments"),
        (("write", {"path": "big", "content": "x" * (32 << 20)}), "over the limit of 32 MB"),
        (bash("echo fine", timeout="5", background=None), "fine"),
    ]
    for (call, expected), output in zip(cases, outputs(place, [c for c, _ in cases], "--auto-accept"), strict=True):
        assert expected in output, str(call)[:100]


def test_a_planning_model_is_told_where_it_can_try_a_build(place, endpoint):  # noqa: F811
    place.write("a", "old\n")
    endpoint.replies = [says(bash("cp a $TMPDIR/copy && sed -i s/old/tried/ $TMPDIR/copy && rev $TMPDIR/copy"))]
    endpoint.replies += [says(("plan", {"text": "Go"}))]
    place.moh("run", "--plan", "go")
    assert "on a copy in $TMPDIR" in endpoint.told(0)
    assert "deirt" in endpoint.told(1)
