import fcntl
import json
import os
import pty
import shlex
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from moh.supervisor.conversations.events import UserMessage
from moh.supervisor.conversations.layout import key_of
from moh.supervisor.conversations.log import Log
from moh.supervisor.sandbox import scratch as scratch_folders
from moh.supervisor.sandbox.project_lock import starts_held_back
from tests.supervisor.conversations.samples import save
from tests.support import MOH, Machine, Place, call

LONG_AGO = time.time() - 40 * 86400


@pytest.fixture
def place(scratch):
    """An ordinary user, to whom modes apply, with a TMPDIR of their own."""
    place = Place(scratch, Machine(4321 if os.geteuid() == 0 else None))
    (scratch / "tmp").mkdir()
    place.env["TMPDIR"] = str(scratch / "tmp")
    return place


def names(place, pattern):
    return sorted(str(path.relative_to(place.moh_home)) for path in place.moh_home.glob(pattern))


def clean(place, *flags):
    done = place.moh("clean", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def row(printed, project):
    (found,) = (line for line in printed.splitlines() if line.startswith(f"{project} "))
    return found


def backdate(place):
    for path in place.moh_home.rglob("*"):
        os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)


@contextmanager
def running(place, command):
    argv = place.argv("exec", "--allow", "bash", "--", command)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=place.project, env=place.env, text=True, **pipes) as process:
        yield process


def test_everything_goes_but_what_holds_commands_back(place):
    server = {"command": "/bin/true"}
    place.configure(mcpServers={"small": server})
    place.write("moh.json", json.dumps({"permissions": {"deny": ["bash:curl"]}}))
    place.write(".env", "TOKEN=abcdefghijkl\n")
    assert place.moh("trust", "--yes").returncode == 0
    place.moh("mcp")
    assert place.exec("echo a > ~/mine; echo a > file").returncode == place.moh("wrap", "--", "true").returncode == 0
    for name in ("rules", "mcp"):
        (place.moh_home / "state" / name).mkdir(exist_ok=True)
        (place.moh_home / "state" / name / f"{'0' * 64}.json").write_text("{}")
    assert names(place, "cache/homes/*-mcp-*") and names(place, "cache/wrapped/*/homes/*.agent")
    before = names(place, "**/*")

    shown = clean(place)
    assert shown.split()[:9] == ["project", "last", "use", "home", "agents", "MCP", "undo", "conversations", "other"]
    assert row(shown, place.project) and "logins done inside" in shown and "moh clean --yes" in shown
    assert names(place, "**/*") == before

    clean(place, "--yes")
    assert names(place, "state/conversations/**/*") == [name for name in before if "/conversations/" in name]
    clean(place, "--yes", "--conversations")
    left = [name for name in names(place, "**/*") if not (place.moh_home / name).is_dir()]
    records = [name for name in before if name.endswith(".json") and name.count("/") == 2]
    assert {name.split("/")[1] for name in records} == {"mcp", "rules", "secret-files", "trust"}
    assert left == ["config.json", "state/conversations-cleaned", *records]
    assert not names(place, "cache/homes/*") and not names(place, "state/conversations/*")
    assert clean(place) == "moh keeps nothing that could be removed.\n"
    assert place.exec("test ! -e ~/mine && git config user.name").stdout == "Test\n"


def test_a_hostile_home_goes_and_takes_nothing_with_it(place):
    (place.outside / "tool").write_text("mine")
    script = """cd; mkdir -p -- go/mod/x closed/in $'-rf\\n\\xff\\e[2J'; touch go/mod/x/f closed/in/f; mkfifo pipe
        ln -s loop loop; chmod -R a-w go; chmod 0 closed"""
    done = place.exec(script)
    assert done.returncode == 0, done.stderr
    (home,) = (path for path in place.moh_home.glob("cache/homes/*") if path.is_dir())
    place.host(f"ln -s {place.outside} {home}/folder; ln -s {place.outside}/tool {home}/file")
    place.host(f"chmod 400 ../outside/tool; ln ../outside/tool {home}/hard; chmod 500 ../outside {home}")
    clean(place, "--yes")
    assert not names(place, "cache/homes/*")
    assert place.host("stat -c %a ../outside ../outside/tool; cat ../outside/tool") == "500\n400\nmine"


@pytest.mark.slow
def test_undo_diff_and_resume_say_what_is_gone(place):
    assert place.run([call("write", path="one", content="1\n")], "--allow", "write").returncode == 0
    clean(place, "--yes")
    for command in ("undo", "diff"):
        done = place.moh(command)
        assert (done.returncode, done.stdout) == (1, "") and "`moh clean`" in done.stderr
    assert place.run([call("write", path="two", content="2\n")], "--resume", "--allow", "write").returncode == 0
    done = place.moh("diff")
    assert done.returncode == 1 and "+2" in done.stdout and "earlier changes" in done.stderr
    assert place.moh("diff", "--turn").returncode == place.moh("undo").returncode == 0
    assert sorted(os.listdir(place.project)) == [".git", "one"]
    clean(place, "--yes", "--conversations")
    assert "`moh clean` removed conversations" in place.moh("run", "go", "--resume").stderr


def test_undoing_all_says_that_it_did_not_reach_all(place):
    place.run([call("write", path="one", content="1")], "--allow", "write")
    clean(place, "--yes")
    place.run([call("write", path="two", content="2")], "--resume", "--allow", "write")
    done = place.moh("undo", "--all")
    assert done.returncode == 1 and "two" in done.stdout and "`moh clean`" in done.stderr


def test_the_persons_own_copies_stay(place):
    place.exec("touch file")
    place.host('for d in "$MOH_HOME"/{cache/homes,state/undo}/????????????????; do cp -r $d{,.bak}; mkdir $d-old; done')
    clean(place, "--yes")
    left = [*names(place, "cache/homes/*"), *names(place, "state/undo/[0-9a-f][0-9a-f]*")]
    assert [name[-4:] for name in left] == ["-old", ".bak"] * 2


def test_a_project_in_an_abandoned_scratch_folder_stays(place):
    (project := Path(place.env["TMPDIR"], "moh-0000.00000000/clone")).mkdir(parents=True)
    assert place.exec("touch work", cwd=project).returncode == 0
    clean(place, "--yes")
    assert (project / "work").exists() and not names(place, "cache/homes/*")


@pytest.mark.slow
def test_days_spare_a_project_in_recent_use_but_not_its_old_conversations(place):
    place.host("git init -q ../other")
    other = place.root / "other"
    place.exec("touch ~/old", cwd=other)
    place.exec("touch ~/recent file")
    backdate(place)
    shutil.rmtree(other)
    moved = place.project.rename(place.root / "moved\x1b[2J")
    place.exec("true", cwd=moved)
    place.project = moved
    shown = clean(place, "--days", "30", "--conversations", "--yes")
    assert " gone " in row(shown, other) and " gone " not in row(shown, f"{place.root}/moved\\x1b[2J")
    assert [Path(name).name for name in names(place, "cache/homes/*/[or][le][dc]*")] == ["recent"]
    assert len(names(place, "state/conversations/**/*.jsonl")) == 1
    assert place.moh("undo").returncode == 0


def test_a_running_moh_keeps_its_own(place):
    (abandoned := Path(place.env["TMPDIR"], "moh-0000.00000000/deep")).mkdir(parents=True)
    (persons := Path(place.env["TMPDIR"], "moh-20270104")).mkdir()
    script = "echo a > ~/f; echo b > $TMPDIR/kept; echo c > f; echo ready; read; cat ~/f $TMPDIR/kept"
    with running(place, script) as process:
        assert process.stdout.readline() == "ready\n"
        own, lock = sorted(set(persons.parent.iterdir()) - {abandoned.parent, persons})
        (servers := own.with_suffix(".11111111")).mkdir()
        assert " in use " in row(clean(place, "--yes", "--conversations"), place.project)
        assert set(persons.parent.iterdir()) == {own, lock, servers, persons}
        assert process.communicate("\n")[0] == "a\nb\n"
    assert place.moh("undo").returncode == 0


def test_a_moh_that_starts_waits_before_it_touches_its_home(place):
    state = place.moh_home / "state"
    with starts_held_back(str(state)):
        inode = f":{state.stat().st_ino} "
        process = (context := running(place, "echo ran")).__enter__()
        while not any("->" in line and inode in line for line in Path("/proc/locks").read_text().splitlines()):
            assert process.poll() is None
            time.sleep(0.01)
        assert not names(place, "cache/homes/*") and not names(place, "state/undo/*")
    assert process.communicate()[0] == "ran\n"
    context.__exit__(None, None, None)


def test_a_scratch_folder_that_is_taken_before_its_lock_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    flock = fcntl.flock

    def taken_first(fd, how):
        monkeypatch.setattr(fcntl, "flock", flock)
        next(tmp_path.iterdir()).rmdir()

    monkeypatch.setattr(fcntl, "flock", taken_first)
    path, lock = scratch_folders.locked_scratch()
    assert os.path.samestat(os.fstat(lock), os.stat(f"{path}.lock")) and os.path.isdir(path)
    os.close(lock)


@pytest.mark.parametrize(
    ("answer", "used_meanwhile", "goes"), [("y", False, True), ("", False, False), ("y", True, False)]
)
def test_the_question(place, answer, used_meanwhile, goes):
    place.exec("true")
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(place.argv("clean"), env=place.env, stdin=terminal, stdout=terminal) as process:
        os.close(terminal)
        shown = b""
        while not shown.endswith(b"[y/N] "):
            shown += os.read(keyboard, 4096)
        if used_meanwhile:
            place.exec("true")
        os.write(keyboard, f"{answer}\n".encode())
    os.close(keyboard)
    assert (process.returncode, not names(place, "cache/homes/*")) == (0, goes)


def test_a_home_of_0_1_0_is_named_and_spared_while_its_log_is_open(place):
    key = key_of(str(place.project))
    (place.moh_home / "cache/homes" / key).mkdir(parents=True)
    (place.moh_home / "cache/homes" / ("0" * 16)).mkdir()
    log = Path(save(place.moh_home / "state", UserMessage("old"), project=place.project).path)
    path = log.parent.rename(log.parent.with_name(key)) / log.name
    with closing(Log.resume(str(path), ())[0]):
        shown = clean(place, "--yes")
    assert " in use " in row(shown, place.project) and row(shown, "(unknown projects)")
    assert names(place, "cache/homes/*") == [f"cache/homes/{key}"]
    backdate(place)
    place.exec("true")  # It takes the old home over.
    clean(place, "--yes", "--days", "1")
    assert f"cache/homes/{key}" in names(place, "cache/homes/*")
    clean(place, "--yes")
    assert not names(place, "cache/homes/*")


def test_what_a_killed_clean_or_doctor_left_goes(place):
    for name in ("homes/.moh-removed-0a/half", "doctor-abcdefgh/project"):
        (place.moh_home / "cache" / name).mkdir(parents=True)
    backdate(place)
    (place.moh_home / "cache/doctor-running_").mkdir()
    clean(place, "--yes")
    assert names(place, "cache/**/*") == ["cache/doctor-running_", "cache/homes"]


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
def test_it_frees_a_full_disk(scratch):
    place = Place(scratch)
    place.env["TMPDIR"] = str(place.outside)
    script = """mount -t tmpfs -o size=2m,nr_inodes=200 none "$MOH_HOME"
        "$0" exec --allow bash -- 'cd; cat /dev/zero > full; for i in {1..200}; do : > $i; done' 2>/dev/null
        mkdir "$MOH_HOME/more" 2>/dev/null || echo full
        "$0" clean --yes --conversations >/dev/null && ls -A "$MOH_HOME/cache/homes" && echo freed"""
    assert place.host(f"unshare -m sh -c {shlex.quote(script)} {MOH}") == "full\nfreed\n"
