"""`moh audit --from`, on what real runs printed."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from moh.supervisor.audit.jobs import JobsCheck
from tests.supervisor.audit.logs import OLD
from tests.support import Place, call

POSING = '{"type":"blocked","callId":"x","what":"made up","ts":"2030-01-01T00:00:00Z"}'


@pytest.fixture(scope="module")
def jobs():
    """The lines of two jobs and of a resumption of the second, with stderr mixed in."""
    with tempfile.TemporaryDirectory(prefix="moh-test-", dir="/var/tmp") as folder:
        place = Place(Path(folder))

        def printed(command, *flags):
            place.record(call("bash", command=command), {"text": POSING})
            argv = place.argv("run", "--allow", "bash", "go " * 12000, *flags)
            options = {"cwd": place.project, "env": place.env, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
            return subprocess.check_output(argv, **options).splitlines(keepends=True)

        one, two, resumed = printed("echo one"), printed("echo two"), printed("echo more", "--resume")
        yield SimpleNamespace(one=one, two=two, resumed=resumed, saved=place.moh_home / "state/conversations")


def stdout(lines):
    return [line for line in lines if line.startswith(b"{")]


def put(folder, name, lines):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(lines))
    return path


def checked(folder, *files):
    check = JobsCheck(None)
    for number, lines in enumerate(files):
        check.add_file(str(put(folder, f"{number}.log", lines)))
    return [log.status for log in check.finish()]


def commands(place, *flags):
    done = place.moh("audit", "--from", place.outside, "--json", *flags)
    assert done.returncode == 0
    return [entry["what"] for run in json.loads(done.stdout) for entry in run["entries"]], done.stderr


def test_a_patch_with_another_programs_events_is_no_log(place, jobs):
    put(place.outside, "0.jsonl", stdout(jobs.one))
    put(place.outside, "0.patch", [b'+    track({"type": "session_start"})\n'])
    done = place.moh("audit", "--from", place.outside, "--verify")
    assert (done.returncode, done.stdout) == (0, "Logs: 1 intact.\n")


def test_jobs_are_read_together_and_each_run_once(place, jobs):
    put(place.outside, "a/b/pod-0", [b"Cloning into 'x'...\n"] * 500 + jobs.one + [b'{"type":"error"}\n{\n'])
    put(place.outside, "pod-1.txt", jobs.two + jobs.resumed)
    put(place.outside, "pod-1.jsonl", stdout(jobs.two))
    put(place.outside, "pod-1.err", [line for line in jobs.two if not line.startswith(b"{")])
    shutil.copytree(jobs.saved, place.outside / "saved")
    assert commands(place, "--days", "1") == (["echo one", "echo two", "echo more"], "")
    head = jobs.one[-1].split()[-1].decode()
    done = place.moh("audit", "--from", place.outside, "--verify", "--head", head)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Logs: 5 intact.")
    assert place.moh("audit", "--from", place.outside, "--verify", "--head", "0" * 64).returncode == 1
    usage = json.loads(place.moh("usage", "tools", "--from", place.outside, "--json").stdout)
    assert (usage["total"]["calls"], usage["skipped"]) == (3, [])


def test_a_bad_file_is_named_and_hides_nothing(place, jobs):
    put(place.outside, "a.jsonl", [b"\xff\x00 no log\n"])
    put(place.outside, "b.log", stdout(jobs.two)[1:])
    put(place.outside, "c.log", jobs.one)
    put(place.outside, "d.jsonl", [])
    put(place.outside, "e.log", [jobs.one[0][:-9]])
    listed, told = commands(place)
    assert listed == ["echo one", "echo two"] and all(f"/{name}." in told for name in "abde")
    done = place.moh("audit", "--from", place.outside, "--verify", "--json")
    assert done.returncode == 1
    assert [log["status"] for log in json.loads(done.stdout)["logs"]] == [
        "broken",
        "broken",
        "intact",
        "broken",
        "broken",
    ]


def test_an_output_over_the_limit_is_refused_and_hides_nothing(place, jobs):
    os.truncate(put(place.outside, "huge.log", jobs.two), (2 << 30) + 1)
    put(place.outside, "small.log", jobs.one)
    listed, told = commands(place)
    assert listed == ["echo one"] and "huge.log: it is over 2 GB" in told
    done = place.moh("audit", "--from", place.outside, "--verify")
    assert done.returncode == 1 and "it is over 2 GB" in done.stdout


def test_an_empty_or_missing_folder_does_not_pass(place):
    assert place.moh("audit", "--from", place.outside, "--verify").returncode == 1
    assert place.moh("audit", "--from", place.outside / "none").returncode == 2


def test_days_go_by_the_events(place, jobs):
    put(place.outside, "old.log", [OLD.read_bytes().replace(b'"ts":"20', b'"ts":"19')])
    put(place.outside, "new.log", jobs.one)
    assert place.moh("audit", "--from", place.outside, "--verify").stdout.endswith("1 intact, 1 not chained.\n")
    assert place.moh("audit", "--from", place.outside, "--verify", "--days", "2").stdout == "Logs: 1 intact.\n"


@pytest.mark.parametrize("form", [list, stdout])
def test_no_changed_removed_or_repeated_event_passes(tmp_path, jobs, form):
    lines = form(jobs.one + jobs.two + jobs.resumed)
    assert checked(tmp_path, lines) == ["intact", "intact"]
    for index, line in enumerate(lines):
        if line.startswith(b"{"):
            for instead in ([], [line.replace(b'"ts":"2', b'"ts":"1')], [b" " + line], [line[:40] + b"\n"], [line] * 2):
                assert "broken" in checked(tmp_path, lines[:index] + instead + lines[index + 1 :]), (index, instead)
    for count in range(len(stdout(jobs.one))):
        assert checked(tmp_path, stdout(jobs.one)[:count] + form(jobs.one[-1:])) == ["broken"]


def test_a_resumed_run_needs_the_earlier_one(tmp_path, jobs):
    assert checked(tmp_path, jobs.resumed) == ["broken"]
    assert checked(tmp_path, jobs.resumed, jobs.two) == ["intact", "intact"]


def test_the_hash_of_an_exec_in_the_same_job_is_no_break(tmp_path, jobs):
    other = [b"moh: last hash " + b"1" * 64 + b"\n"]
    assert checked(tmp_path, other + jobs.one + other) == ["intact"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_kubectls_prefixes_and_other_encodings(place, jobs, encoding):
    pods = [(index, pod, line) for pod, lines in enumerate((jobs.one, jobs.two)) for index, line in enumerate(lines)]
    text = "".join(f"[pod/moh-{pod}/moh] 2027-01-04T16:23:26.1Z {line.decode()}" for _, pod, line in sorted(pods))
    put(place.outside, "all", [text.replace("\n", "\r\n").encode(encoding)])
    assert commands(place) == (["echo one", "echo two"], "")
    assert place.moh("audit", "--from", place.outside, "--verify").stdout == "Logs: 2 intact.\n"


def test_stderr_between_the_pieces_of_a_long_line(tmp_path, jobs):
    def cut(line):
        pieces = line[:16384], line[16384:32768], line[32768:]
        return b"a note\nanother\n".join(pieces) if len(line) > 32768 else line

    assert any(cut(line) != line for line in jobs.one)
    assert checked(tmp_path, map(cut, jobs.one)) == ["intact"]
