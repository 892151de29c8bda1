# ruff: noqa: F811

import json
import os
import shlex
import signal
import socket
import subprocess
import time

import pytest

from moh.supervisor.arguments import parse
from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.agent.tools.using import bash, read, reply, sleepers, write
from tests.support import before_hash, call, events


def test_a_turn_with_refusals_completes_and_never_reads_stdin(place):
    place.write("a", "line\u2028one \x1b[31m\n")
    replies = [
        {"text": "Look\x1b[2J", **reply(read("a"), bash("git push"), write("src/b", "x"))},
        call("bash", command="cat"),
    ]
    reader, writer = os.pipe()
    os.write(writer, b"y\n")
    done = place.run(replies, "--allow", "bash:cat", stdin=reader)
    os.close(writer)
    with open(reader) as unread:
        assert unread.read() == "y\n"
    assert done.returncode == 0
    assert all(event["ts"] for event in events(done))
    assert " ".join(event["type"] for event in events(done) if event["type"] != "model_call") == (
        "session_start notice user_message assistant_message tool_call permission_granted tool_result "
        + "tool_call permission_requested permission_denied tool_result " * 2
        + "assistant_message tool_call permission_granted tool_result assistant_message done"
    )
    assert [log.read_text() for log in place.moh_home.rglob("*.jsonl")] == [done.stdout]
    notice, _, rest = done.stderr.partition("\n")
    assert notice.startswith("! text is waiting on stdin")
    assert rest.startswith(
        "  Look\\x1b[2J\n✓ read a\n◌ permission bash · git push\n✕ denied · no one to ask in a headless run\n"
    )
    assert before_hash(done.stderr).endswith(
        "To allow what was refused: --allow 'bash:git push' --allow 'write:src/**'\n"
    )


def test_a_turn_that_fails_exits_with_1(place):
    done = place.run([call("bash", command="date")] * 3, "--max-iterations", "2")
    assert (done.returncode, len(events(done, "tool_result")), events(done)[-1]["type"]) == (1, 2, "error")
    assert "--max-iterations" in done.stderr
    assert before_hash(done.stderr).endswith("--allow inspect\n")


def test_a_run_whose_events_cannot_be_written_stops(place):
    place.record(call("bash", command="touch a"))
    with open("/dev/full", "w") as full:
        argv = place.argv("run", "--allow", "bash", "go")
        done = subprocess.run(argv, cwd=place.project, env=place.env, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("moh: cannot write events to stdout: No space left")
    assert not (place.project / "a").exists()


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([" "], "say what to do"),
        ([os.fsdecode(b"caf\xe9")], "not UTF-8"),
        (["go", "--allow", "nonsense"], "nonsense"),
        (["go", "--resume"], "conversation"),
        (["go", "--allow", "bash:git", "status"], "'status' may belong to 'bash:git'"),
        (["--allow", "bash:git", "status", "fix it"], "'status' may belong to 'bash:git'"),
        (["--allow=bash:git", "status", "fix", "it"], "'status' may belong to '--allow=bash:git'"),
        (["fix", "--resume", "the", "tests"], "'tests' may belong to 'the'"),
        (["go", "--yolo", "on", "--dney", "net"], "unrecognized arguments: --dney"),
    ],
)
def test_wrong_use_exits_with_2(place, args, expected):
    place.record()
    done = place.moh("run", *args)
    assert (done.returncode, done.stdout) == (2, "")
    assert expected in done.stderr


@pytest.mark.parametrize("flag", ["--provider=none/m", "--max-cost=1", "--effort=some", "--resume=nothing"])
def test_a_refused_run_leaves_no_worker_behind(place, flag):
    place.env["TMPDIR"] = str(place.outside)  # The worker's last act is to remove its scratch folder.
    assert place.run([], flag).returncode == 2
    assert not list(place.outside.iterdir())


def test_the_prompt_from_stdin_and_resume(place):
    place.record()
    first = place.moh("run", "-", input="\ufeffé\ntwo")
    assert events(first, "user_message")[0]["text"] == "é\ntwo"
    second = place.moh("run", "--resume", "more")
    assert (events(second)[0]["id"], events(second, "user_message")[0]["text"]) == (events(first)[0]["id"], "more")


@pytest.mark.parametrize("piped", ["", "\ufeff\r\n"])
def test_a_last_dash_with_nothing_on_stdin_is_wrong_use(place, piped):
    place.record()
    done = place.moh("run", "review", "-", input=piped)
    assert (done.returncode, done.stdout) == (2, "") and "stdin is empty" in done.stderr


def test_several_words_are_one_prompt_and_a_last_dash_adds_stdin(place):
    place.record()
    assert events(place.moh("run", "fix", "a", "-", "b"), "user_message")[0]["text"] == "fix a - b"
    done = place.moh("run", "review", "this", "-", input="\ufeff+ a line\n")
    assert events(done, "user_message")[0]["text"] == "review this\n\n+ a line\n"
    assert "stdin" not in done.stderr


@pytest.mark.parametrize(
    ("typed", "prompt", "query"),
    [
        ("fix --allow bash the tests", "fix the tests", None),
        ("review --yolo this --plan -", "review this -", None),
        ("--allow bash:make 'fix the tests'", "fix the tests", None),
        ("--allow bash:make -- fix the tests", "fix the tests", None),
        ("--allow 'bash:make test' fix the tests", "fix the tests", None),
        ("explain --yolo -- --force -- -x", "explain --force -- -x", None),
        ("--resume fix the tests", "fix the tests", ""),
        ("--resume feed the cat --yolo", "feed the cat", ""),
        ("--resume 'fix the tests'", "fix the tests", ""),
        ("--resume 3f9a fix the tests", "fix the tests", "3f9a"),
        ("--resume login 'fix the tests'", "fix the tests", "login"),
        ("--resume 'login bug' fix the tests", "fix the tests", "login bug"),
        ("--resume=login fix the tests", "fix the tests", "login"),
        ("--resume login -- fix the tests", "fix the tests", "login"),
        ("fix the tests --resume login", "fix the tests", "login"),
    ],
)
def test_which_words_are_the_prompt(typed, prompt, query):
    args = parse(["run", *shlex.split(typed)])
    assert (" ".join(args.words), args.resume) == (prompt, query)


def test_only_stdin_that_holds_text_gets_a_notice(place, endpoint):
    reader, writer = os.pipe()
    assert "stdin" not in place.moh("run", "go", stdin=reader).stderr
    endpoint.replies = [lambda: os.write(writer, b"late") and says()]
    assert place.moh("run", "go", stdin=reader).stderr.count("waiting on stdin") == 1
    os.close(reader)
    os.close(writer)
    with place.write("a", "text").open() as file:
        assert place.moh("run", "go", stdin=file).stderr.count("waiting on stdin") == 1
        assert file.read() == "text"


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("git push", ["--deny=bash:git push"]),
        ("sh ./push", ["--deny=bash:git push"]),
        ("echo > {outside}/a", []),
        ("echo > kept", ["--deny=write:kept"]),
        ("cat {outside}/b", []),
        ("python3 ./peek", []),
        ("echo > .git/hooks/pre-commit", []),
        ("echo > /dev/tcp/127.0.0.1/{port}", []),
    ],
)
def test_a_refusal_fails_the_run_though_the_command_hides_it(anywhere, command, flags):
    anywhere.write("push", "git push")
    anywhere.write("peek", f"open('{anywhere.outside}/b')")
    (anywhere.outside / "b").write_text("b")
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = command.format(outside=anywhere.outside, port=server.getsockname()[1])
        replies = [call("bash", command=f"{command} 2>/dev/null; true")]
        done = anywhere.run(replies, "--auto-accept", "--fail-on-refusal", "--output=answer", *flags)
    assert (done.returncode, (anywhere.project / "answer").exists()) == (1, False)
    assert "moh: something was refused (--fail-on-refusal)" in done.stderr


def test_a_subagents_refusal_counts_but_no_error_or_earlier_turns_refusal(place):
    replies = [call("task", description="d", prompt="p"), call("write", path="a", content=""), {"text": "no"}]
    assert place.run(replies, "--fail-on-refusal").stderr.count("first write:") == 1
    replies = [call("bash", command="git status; python3 -c 1; cat missing")]
    assert place.run(replies, "--resume", "--auto-accept", "--fail-on-refusal").returncode == 0


def started(place, *args):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(place.argv("run", *args), cwd=place.project, env=place.env, **pipes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_with_130(place, number):
    place.record(reply(bash("sleep 300 | cat"), bash("touch never")))
    with started(place, "--allow", "bash", "go") as process:
        while not sleepers(place):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        *_, first, second, last = map(json.loads, process.communicate(timeout=30)[0].splitlines())
    assert (process.returncode, last["type"]) == (130, "cancelled")
    assert first["status"] == second["status"] == "interrupted"
    assert not sleepers(place)
    assert not (place.project / "never").exists()


def test_sigterm_while_the_prompt_is_read(place):
    with started(place, "-") as process:
        process.stdin.write(b"x" * (1 << 20))  # More than a pipe holds, so moh is reading when this returns.
        process.terminate()
        assert process.communicate(timeout=30) == (b"", b"")
    assert process.returncode == 130


def test_a_command_that_inspect_ended_is_told_with_what_it_had_done(place):
    done = place.run([call("bash", command="touch a b")], "--allow=inspect", "--allow=write:a")
    assert done.stderr.splitlines()[:3] == [
        "◌ permission `touch a b` wants to create b",
        "✕ ended `touch a b` when it tried to create b · no one to ask in a headless run",
        "· before that, bash touch a b · added a",
    ]
