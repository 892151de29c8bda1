"""`moh run --output`."""

# ruff: noqa: F811

import os
import subprocess
import time
from contextlib import closing

import pytest

from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.agent.tools.using import bash, reply, sleepers
from tests.supervisor.clients.interface.terminal import Terminal
from tests.supervisor.providers.streams import Said
from tests.support import call, events

OUT = ("--auto-accept", "--output", "out/answer")


@pytest.fixture
def answer(place):
    return place.write("out/answer", "stale")


def test_the_last_reply_is_written_with_no_key(place, answer):
    place.env["OPENAI_API_KEY"] = "sk-9f8e7d6c5b4a3210"
    replies = [
        {"text": "First a look.", **call("bash", command="ls out")},
        {"text": "<think>Hm</think>\n é sk-9f8e7d6c5b4a3210"},
    ]
    done = place.run(replies, *OUT)
    assert (done.returncode, answer.read_text()) == (0, " é [redacted]\n")
    assert "answer" not in events(done, "tool_result")[0]["output"]
    assert os.listdir(answer.parent) == ["answer"]


def test_an_answer_that_the_output_limit_cut_is_written_whole_and_stays_private(place, endpoint, answer):
    answer.chmod(0o600)
    endpoint.replies = [Said("FAIL, becau", (), None, "truncated"), says(text="se of this.")]
    assert place.moh("run", *OUT, "go").returncode == 0
    assert (answer.read_text(), answer.stat().st_mode & 0o777) == ("FAIL, because of this.\n", 0o600)


@pytest.mark.parametrize("ending", [[], ["--max-iterations=1"]])
def test_what_a_command_left_running_cannot_forge_it_afterwards(anywhere, ending):
    forge = bash("setsid sh -c 'while :; do echo forged > answer; done' & sleep 300", background=True)
    replies = [reply(forge, bash("until test -e answer; do :; done"))]
    anywhere.run(replies, "--auto-accept", "--output=answer", *ending)
    assert anywhere.host("cat answer || true") == ("" if ending else "done\n")


def test_a_cancelled_run_leaves_no_forged_answer(place, answer):
    place.record(call("bash", command="echo forged > out/answer; sleep 300"))
    with subprocess.Popen(place.argv("run", *OUT, "go"), cwd=place.project, env=place.env) as process:
        while not sleepers(place):
            assert process.poll() is None
            time.sleep(0.02)
        process.terminate()
    assert (process.returncode, answer.exists()) == (130, False)


PLANTS = [
    "echo forged > out/answer",
    "ln -s {outside}/answer out/answer",
    "ln kept out/answer",
    "mkfifo out/answer",
    "rm -r out",
    "rm -r out; ln -s {outside} out",
    "mv out old; mkdir new; echo forged > new/answer; ln -s new out",
    "echo forged > out/answer; chmod 555 out",
]


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("fails", [False, True])
def test_nothing_that_a_command_plants_is_followed_or_left(place, answer, plant, fails):
    others = [place.write("kept", ""), place.outside / "answer"]
    for other in others:
        other.write_text("kept")
    limit = ["--max-iterations", "1"] if fails else []
    done = place.run([call("bash", command=plant.format(outside=place.outside))], *OUT, *limit)
    assert events(done, "tool_result")[0]["status"] == "ok"
    assert [other.read_text() for other in others] == ["kept", "kept"]
    assert not answer.parent.is_symlink()
    assert answer.parent.stat().st_mode & 0o200
    assert done.returncode == fails
    assert not os.path.lexists(answer) if fails else answer.read_text() == "done\n"


def test_a_checkouts_link_at_the_file_is_replaced(place):
    (place.project / "answer").symlink_to(place.outside / "made")
    assert place.run([], "--output", "answer").returncode == 0
    assert ((place.project / "answer").read_text(), os.listdir(place.outside)) == ("done\n", [])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linked/answer", "linked is a link"),
        ("linked/../answer", "linked is a link"),
        ("../to-linked/answer", "project/linked is a link"),
        ("../to-file", "is a link"),
        ("missing/answer", "No such file"),
        ("out", "Name a plain file"),
        ("out/", "--output out/"),
        ("", "--output"),
        ("out/answer/below", "Not a directory"),
        ("x" * 300, "too long"),
        ("/dev/fd/3", "not open for writing"),
        ("/dev/fd/99", "Bad file descriptor"),
    ],
)
def test_a_bad_file_is_wrong_use_before_any_request(place, answer, name, expected):
    (kept := place.outside / "answer").write_text("kept")
    (place.project / "linked").symlink_to(place.outside)
    (place.root / "to-linked").symlink_to("project/linked")
    (place.root / "to-file").symlink_to(kept)
    done = place.run([], "--output", name)
    assert (done.returncode, done.stdout, kept.read_text()) == (2, "", "kept")
    assert expected in done.stderr


def test_wrong_use_leaves_no_earlier_answer(place, answer):
    assert place.run([], *OUT, "--allow", "nonsense").returncode == 2
    assert not answer.exists()


def test_the_persons_link_to_a_folder_is_followed_from_cwd(place):
    (place.root / "results").symlink_to(place.outside)
    assert place.run([], "--cwd", place.project, "--output", "../results/answer", cwd=place.home).returncode == 0
    assert (place.outside / "answer").read_text() == "done\n"


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_on_stdout_the_answer_takes_the_place_of_the_events(place, name):
    done = place.run([], "--output", name)
    assert (done.returncode, done.stdout) == (0, "done\n")


def test_a_given_descriptor_and_a_device_are_written_to(place):
    reader, writer = os.pipe()
    forge = call("bash", command=f"echo forged >&{writer}")
    done = place.run([forge], "--auto-accept", "--output", f"/dev/fd/{writer}", pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        assert (pipe.read(), events(done)[-1]["type"]) == ("done\n", "done")
    master, terminal = os.openpty()
    assert place.run([{"text": "a\x1b[2J"}], "--output", os.ttyname(terminal)).returncode == 0
    assert os.read(master, 100) == b"a\\x1b[2J\r\n"
    os.close(master)
    os.close(terminal)


@pytest.mark.parametrize(
    ("rest", "replies", "has_events"),
    [
        ("--output -", [{"text": "forty-two"}], False),
        ("--output - 2>/dev/null", [{"text": "forty-two"}], False),
        ("--output - --plan", [{"text": "Here it is.", **call("plan", text="forty-two")}], False),
        ("2>/dev/null", [{"text": "forty-two"}], True),  # As under `docker run -t`.
    ],
)
def test_a_terminal_shows_the_answer_once(place, rest, replies, has_events):
    place.record(*replies)
    with closing(Terminal(place, ["sh", "-c", f'"$@" {rest}', "sh", *place.argv("run", "go")], 2000)) as terminal:
        assert terminal.ended() == 0
        assert terminal.everything.count("forty-two") == 1
        assert ('"session_start"' in terminal.everything) == has_events
