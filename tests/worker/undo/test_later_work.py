"""What the person does after a turn survives its undo."""

import re
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from tests.worker.undo.test_hard_cases import change, contents, reverse, round_trip
from tests.worker.undo.trees import snapshot

TWO_COMMITS = "for n in 1 2; do echo $n >a; git add a; git commit -qm $n; done"
SUBMODULE = "git clone -q . ../outside/s; git -c protocol.file.allow=always submodule -q add $PWD/../outside/s sm"
NEW_REPOSITORY = "git init -q sub; cd sub; echo 1 >f; git add f; git commit -qm x"
COMMIT_IN_OTHER = "cd other; echo 2 >f; git commit -qam y"
BARE_COPY = "git clone -q --bare --no-hardlinks sub r.git"
BARE_IN_PLACE = "git init -q --bare r.git; git -C sub push -q ../r.git main"
PUSH = "(cd sub; echo 2 >f; git commit -qam moh; git push -q ../r.git HEAD:refs/heads/moh)"
GIT_LEFT = "git's state has changed since"


@pytest.mark.parametrize("command", ["echo moh >>a", "rm a; echo moh >a", "echo moh >b; mv b a"])
def test_a_file_that_is_open_for_writing_is_left(place, command):
    file = place.write("a", "old\n")
    change(place, command)
    with file.open("a") as writer:
        assert "left    a: a program has it open for writing" in reverse(place, "undo", code=1)
        writer.write("mine\n")
    assert file.read_text().endswith("moh\nmine\n")


def test_a_file_that_is_only_read_is_restored(place):
    file = place.write("a", "old\n")
    change(place, "echo moh >>a")
    with file.open():
        reverse(place, "undo")
    assert file.read_text() == "old\n"


@pytest.mark.parametrize("command, name", [("sqlite3 d.db 'alter table t rename to u'", "d.db"), ("mv d.db e", "e")])
def test_a_database_stays_with_someone_elses_log(place, command, name):
    place.host("sqlite3 d.db 'pragma journal_mode=wal; create table t(x); create table rows(x)'")
    change(place, command)
    database = (place.project / name).read_bytes()
    place.host(f"sqlite3 {name} '.dbconfig no_ckpt_on_close on' 'insert into rows values(7)'")
    assert f"left    {name}: " in reverse(place, "undo", code=1)
    assert (place.project / name).read_bytes() == database
    with closing(sqlite3.connect(place.project / name)) as connection:
        assert connection.execute("select x from rows").fetchall() == [(7,)]


def test_an_old_log_is_not_put_beside_a_newer_database(place):
    place.host("sqlite3 d.db '.dbconfig no_ckpt_on_close on' 'pragma journal_mode=wal; create table t(x)'")
    round_trip(place, "sqlite3 d.db 'insert into t values(1)'")
    reverse(place, "redo")
    place.host("sqlite3 d.db 'insert into t values(2)'")
    reverse(place, "undo", code=1)
    assert place.host("sqlite3 d.db 'select x from t'") == "1\n2\n"


@pytest.mark.parametrize("work", ["git notes add -m mine", "git worktree add -q --detach ../../outside/w"])
@pytest.mark.parametrize("then, name", [("", "sub"), ("; cd ..; mv sub other", "other")])
def test_a_new_repository_that_the_person_has_used_stays_whole(place, work, then, name):
    change(place, NEW_REPOSITORY + then, "--yolo")
    place.host(f"cd {name}; {work}")
    before = snapshot(place.project / name / ".git")
    assert GIT_LEFT in reverse(place, "undo", code=1)
    assert snapshot(place.project / name / ".git") == before


@pytest.mark.parametrize("then", ["", "; cd ..; mv sub other", f"; cd ..; mv sub other; {COMMIT_IN_OTHER}"])
def test_a_new_repository_that_nobody_has_used_goes(place, then):
    round_trip(place, NEW_REPOSITORY + then, "--yolo")


@pytest.mark.parametrize(
    "then, work",
    [(COMMIT_IN_OTHER, "true"), ("true", "touch -d yesterday f; git status"), ("true", "git repack -qadn")],
    ids=["moh's commit", "refreshed", "repacked"],
)
def test_a_renamed_repository_goes_back_whole(place, then, work):
    place.host(NEW_REPOSITORY)
    change(place, f"mv sub other; {then}")
    place.host(f"cd other; {work}")
    reverse(place, "undo")
    assert not (place.project / "other").exists()
    assert place.host("cd sub; git fsck --no-dangling; git status --short; git log --format=%s") == "x\n"


def test_a_renamed_repository_that_the_person_has_used_stays_whole(place):
    place.host(NEW_REPOSITORY)
    change(place, "mv sub other")
    place.host(COMMIT_IN_OTHER)
    before = snapshot(place.project)
    assert "holds a repository whose state has changed" in reverse(place, "undo", code=1)
    assert snapshot(place.project) == before


@pytest.mark.parametrize(
    "start, command, name",
    [
        (BARE_COPY, "mv r.git other.git", "other.git"),
        (BARE_COPY, PUSH, "r.git"),
        (BARE_COPY, f"{PUSH}; mv r.git other.git", "other.git"),
        ("", BARE_COPY, "r.git"),
        ("mkdir r.git", BARE_IN_PLACE, "r.git"),
    ],
    ids=["renamed", "pushed to", "pushed to and renamed", "new", "new in an old folder"],
)
def test_a_bare_repository_keeps_what_the_person_has_pushed(place, start, command, name):
    place.host(f"({NEW_REPOSITORY}); {start}")
    change(place, command, "--yolo")
    place.host(f"cd sub; git commit -q --allow-empty -m mine; git push -q ../{name} main")
    reverse(place, "undo", code=1)
    assert place.host(f"cd {name}; git fsck --no-dangling; git log -1 --format=%s main") == "mine\n"


@pytest.mark.parametrize("start, command", [(BARE_COPY, PUSH), ("", BARE_COPY)], ids=["pushed to", "new"])
def test_a_bare_repository_that_the_person_renamed_back_keeps_their_push(place, start, command):
    place.host(f"({NEW_REPOSITORY}); {start}")
    change(place, f"{command}; mv r.git other.git", "--yolo")
    place.host("mv other.git r.git; cd sub; git commit -q --allow-empty -m mine; git push -q ../r.git main:mine")
    place.moh("undo")
    assert place.host("cd r.git; git fsck --no-dangling; git log -1 --format=%s mine") == "mine\n"


def test_a_new_repository_that_the_person_renamed_back_keeps_their_commit(place):
    change(place, f"({NEW_REPOSITORY}); mv sub other", "--yolo")
    place.host("mv other sub; git -C sub commit -q --allow-empty -m mine")
    reverse(place, "undo", code=1)
    assert place.host("cd sub; git fsck --no-dangling; git log --format=%s") == "mine\nx\n"


def test_folders_that_only_have_gits_names_are_undone(place):
    place.host("mkdir -p a/HEAD a/objects a/refs")
    round_trip(place, "echo 1 >a/objects/n; mv a b", "--yolo")


@pytest.mark.parametrize(
    "start, command",
    [
        ("", BARE_COPY),
        ("mkdir r.git; echo 1 | tee r.git/README r.git/kept", f"{BARE_IN_PLACE}; echo 2 >r.git/README"),
        ("mkdir r.git", BARE_IN_PLACE),
        ("", f"{BARE_COPY}; mv r.git other.git; git -C sub push -q ../other.git main:copy"),
    ],
    ids=["new", "among older files", "in an old folder", "renamed"],
)
def test_a_new_bare_repository_that_nobody_has_used_goes(place, start, command):
    place.host(f"({NEW_REPOSITORY}); {start}")
    round_trip(place, command, "--yolo")


@pytest.mark.parametrize("then", ["", "mv r.git other.git", "mv r.git other.git; ln -s other.git r.git"])
def test_undoing_a_push_leaves_its_objects_and_no_quarantine(place, then):
    place.host(f"({NEW_REPOSITORY}); {BARE_COPY}")
    pushed = change(place, f"{PUSH}; git -C sub rev-parse HEAD; {then}", "--yolo").stdout.strip()
    reverse(place, "undo")
    assert place.host(f"cd r.git; git branch --list moh; git cat-file -t {pushed}") == "commit\n"
    assert not list(place.project.glob("r.git/objects/tmp_*"))


@pytest.mark.parametrize(
    "start, command, work",
    [
        (SUBMODULE, "cd sm; git commit -q --allow-empty -m moh", "git -C sm tag v1"),
        ("true", "git branch feat", "git worktree add -q ../outside/w feat"),
        ("true", "git reset -q --soft HEAD~", "echo mine >g; git add g"),
        (SUBMODULE, "git -C sm update-ref HEAD HEAD~", "cd sm; echo mine >g; git add g"),
    ],
    ids=["submodule's tag", "worktree", "staged", "staged in a submodule"],
)
def test_gits_state_is_left(place, start, command, work):
    place.host(f"git init -q; {TWO_COMMITS}; {start}")
    change(place, command)
    place.host(work)
    before = snapshot(place.project / ".git")
    assert GIT_LEFT in reverse(place, "undo", code=1)
    assert snapshot(place.project / ".git") == before


def test_the_record_does_not_grow_by_an_index_at_each_write(place):
    place.host("touch file{1..1000}; git add -A")
    assert place.exec("for n in {1..40}; do echo $n >file1; git add file1; done").returncode == 0
    kept = sum(path.stat().st_size for path in (place.moh_home / "state/undo").rglob("*") if path.is_file())
    assert kept < 5 * (place.project / ".git/index").stat().st_size


def test_a_refreshed_index_is_no_change(place):
    place.host(f"git init -q; {TWO_COMMITS}")
    change(place, "git reset -q --soft HEAD~")
    index = (place.project / ".git/index").read_bytes()
    place.host("touch -d yesterday a; git status")
    assert (place.project / ".git/index").read_bytes() != index
    reverse(place, "undo")
    assert place.host("git log --format=%s") == "2\n1\n"


@pytest.mark.parametrize("command", ["echo 1 >>n; mv n m", "echo 1 >>n; mv n k; mv k m"])
def test_a_file_whose_old_name_is_taken_is_not_lost(place, command):
    place.write("n", "precious\n")
    change(place, command)
    place.write("n", "fresh\n")
    assert "its old name, n, has changed since" in reverse(place, "undo", code=1)
    assert sorted(contents(place).values()) == ["fresh\n", "precious\n1\n"]


@pytest.mark.parametrize("name, tool", [("mine", "mv"), ("mine/deep/f", "mv"), ("mine", "cp -p")])
def test_what_was_moved_into_a_renamed_folder_stays(place, name, tool):
    place.host(f"mkdir src; echo b >src/b; cd ../outside; mkdir -p $(dirname {name}); echo mine >{name}")
    change(place, "mv src lib; touch lib/new")
    place.host(f"{tool} ../outside/mine lib")
    shown = place.moh("diff", "--stat").stdout
    assert "src/b → lib/b" in shown and "src/mine" not in shown
    assert "left    lib/mine: " in reverse(place, "undo", code=1)
    assert place.host("find src lib -type f").split() == ["src/b", f"lib/{name}"]


def test_mohs_own_work_in_a_renamed_folder_is_not_the_persons(place):
    place.host("mkdir -p src/deep; echo b >src/b; echo c >src/c; echo d >src/d")
    before = snapshot(place.project)
    change(place, "mv src lib; ln lib/b lib/twin")
    change(place, "cd lib; mv c e; mv deep deeper; rm d")
    for command in ("undo", "redo", "undo", "undo"):
        place.host("chmod -R u+r .")
        reverse(place, command)
    assert snapshot(place.project) == before


@pytest.mark.parametrize("lines", [1, 50_000])
def test_the_old_content_of_a_left_file_can_be_had(place, lines):
    place.write("notes", "precious\n" * lines)
    change(place, "echo more >>notes; rm notes; echo moh >notes")
    place.write("notes", "fresh\n")
    said = reverse(place, "undo", code=1)
    copy = Path(re.search(r"left    notes: .*Its old content is in (.*)", said)[1])
    assert (copy.read_text(), stat.S_IMODE(copy.stat().st_mode)) == ("precious\n" * lines, 0o600)
    assert "goes on to the turn before" in said
    assert "No file changed" in reverse(place, "redo")


def test_a_new_repository_goes_with_the_objects_of_undone_turns(place):
    change(place, NEW_REPOSITORY, "--yolo")
    change(place, "cd sub; echo 2 >f; git commit -qam y")
    for _ in range(2):
        reverse(place, "undo")
    assert not (place.project / "sub").exists()
    for _ in range(2):
        reverse(place, "redo")
    assert place.host("cd sub; git fsck; git log --format=%s") == "y\nx\n"
