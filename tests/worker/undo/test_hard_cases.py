"""What random changes do not come upon."""

import base64
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import trio

from moh.worker.undo import recorded
from moh.worker.undo.relocation import Project
from tests.supervisor.conftest import here  # noqa: F401
from tests.supervisor.driving import conversation
from tests.support import MOH, call, events
from tests.worker.shell import expect
from tests.worker.undo.trees import differences, snapshot

MB = 1 << 20


def change(place, command, *flags):
    done = place.exec(command, *flags)
    assert done.returncode == 0, done.stderr
    return done


def reverse(place, *args, code=0):
    done = place.moh(*args)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def round_trip(place, command, *flags):
    """Runs the command, then undoes, redoes and undoes it."""
    before = snapshot(place.project)
    change(place, command, *flags)
    after = snapshot(place.project)
    assert before != after
    for args, goal in (("undo", before), ("redo", after), ("undo", before)):
        reverse(place, args)
        assert not differences(goal, snapshot(place.project))


def turns(place):
    return sorted(Path(place.env["MOH_HOME"]).glob("state/undo/*/*-*"))


def contents(place):
    return {path.name: path.read_text() for path in place.project.iterdir() if path.is_file()}


@pytest.mark.parametrize("padding", [0, 100_000])
async def test_a_job_that_writes_across_turns(here, padding):  # noqa: F811
    log = here.write("logs/log", "x" * padding)
    writer = "exec 5>>logs/log; while :; do echo line >&5; done"

    async def wait_for_more(path):
        size = path.stat().st_size
        while path.stat().st_size == size:  # noqa: ASYNC110
            await trio.sleep(0.001)

    async with conversation(here, "--allow=bash") as script:
        await script.do(("bash", {"command": writer, "background": True}))
        await wait_for_more(log)
        await script.do(("bash", {"command": "mv logs old"}))
        await wait_for_more(here.project / "old/log")
        await script.do(("job", {"action": "stop", "id": 1}))
    whole = (here.project / "old/log").read_text()
    reverse(here, "undo")
    assert whole.startswith(log.read_text()) and padding < log.stat().st_size < len(whole)
    reverse(here, "undo")
    assert log.read_text() == "x" * padding
    for _ in range(2):
        reverse(here, "redo")
    assert (here.project / "old/log").read_text() == whole


@pytest.mark.parametrize("command", ["rm a", "rm a b", "echo new >a", "chmod 600 a", "sed -i s/old/new/ b"])
def test_hard_links_are_one_file_again(place, command):
    place.host("echo old >a; ln a b; mkdir deep; ln a deep/c")
    round_trip(place, command)
    assert place.host("stat -c %h a; stat -c %i a b deep/c | uniq | wc -l") == "3\n1\n"


def test_a_link_is_known_after_its_folder_was_renamed_twice(place):
    place.host("echo old >a")
    done = change(place, "mkdir -p x/y; ln a x/y/b; mv x/y x/z; mv x w; echo more >>w/z/b; cat a; stat -c %h a")
    assert done.stdout == "old\nmore\n2\n"
    reverse(place, "undo")
    assert place.host("ls; cat a") == "a\nold\n"


def test_what_is_kept_does_not_count_as_a_name(anywhere):
    anywhere.host("echo old >a; ln a b; ln a c")
    assert change(anywhere, "rm a; echo more >>b; stat -c %h b; cat c").stdout == "2\nold\nmore\n"


@pytest.mark.parametrize("command", ["rm a", "echo new >a", "chmod 600 a", "echo new >t; mv t a"])
def test_a_name_outside_is_the_persons(place, command):
    place.host("echo old >a; ln a ../outside/a")
    before = snapshot(place.project)
    change(place, command)
    place.host("echo mine >../outside/a; chmod 640 ../outside/a")
    outside = snapshot(place.outside)
    reverse(place, "undo")
    assert (snapshot(place.project), snapshot(place.outside)) == (before, outside)


def test_a_name_that_now_leads_through_a_link_is_not_one_of_the_files(anywhere):
    anywhere.host("mkdir x y; echo old >x/f; ln x/f y/f; ln x/f ../outside/f; echo old >a; ln a b")
    change(anywhere, "echo more >>a; rm -r y; ln -s x y; echo more >>x/f")
    assert (anywhere.outside / "f").read_text() == "old\n"
    reverse(anywhere, "undo")
    assert anywhere.host("cat x/f y/f") == "old\nold\n"


def test_very_many_linked_files_are_kept_as_links_and_a_later_change_is_named(place):
    place.host("mkdir ../outside/store; cd ../outside/store; for n in $(seq 300); do echo old >$n; done")
    place.host("cp -al ../outside/store packages")
    change(place, "cd packages; rm $(seq 300)")
    place.host("echo mine >../outside/store/300")
    assert "left    packages/300: it is back, but has changed since" in reverse(place, "undo", code=1)
    assert place.host("cat packages/* | sort | uniq -c").split() == ["1", "mine", "299", "old"]


@pytest.mark.parametrize("moved", ["folder", "folder/large"])
@pytest.mark.slow
def test_a_move_to_another_mount_counts_once_toward_what_is_kept(anywhere, moved):
    anywhere.configure(sandbox={"limits": {"undoMb": 2}})
    anywhere.host("mkdir folder; head -c 1500000 /dev/urandom >folder/large")
    round_trip(anywhere, f"mv {moved} $TMPDIR")


def test_a_call_that_fails_does_not_count_toward_what_is_kept(place):
    place.configure(sandbox={"limits": {"undoMb": 2}})
    place.host("head -c 1500000 /dev/urandom >large; head -c 3000000 /dev/urandom >huge")
    assert "huge" not in change(place, "rmdir large huge 2>/dev/null; rm large").stderr
    reverse(place, "undo")
    assert (place.project / "large").stat().st_size == 1500000


def test_a_sparse_file_stays_sparse(anywhere):
    anywhere.configure(sandbox={"limits": {"undoMb": 2}})
    anywhere.host("echo start >disk; truncate -s 5G disk; echo end >>disk")
    assert "cannot restore" not in change(anywhere, "echo new >disk").stderr
    reverse(anywhere, "undo")
    status = (anywhere.project / "disk").stat()
    assert (status.st_size, status.st_blocks < 1000) == ((5 << 30) + 4, True)
    assert anywhere.host("head -c6 disk; tail -c4 disk") == "start\nend\n"


@pytest.mark.parametrize("command", ["echo more >>big", "echo more >>big; mv big moved"])
def test_a_file_over_the_limit_is_named_and_left(place, command):
    place.configure(sandbox={"limits": {"undoMb": 1}})
    place.write("big", "x" * 2 * MB)
    place.write("small", "old")
    assert "undo cannot restore big: over sandbox.limits.undoMb" in change(place, f"{command}; rm small").stderr
    assert "left    big: its old content was too large" in reverse(place, "undo", code=1)
    assert contents(place) == {"big": "x" * 2 * MB + "more\n", "small": "old"}


def test_an_edit_after_a_removal_that_fills_the_limit_is_undone(place):
    place.configure(sandbox={"limits": {"undoMb": 1}})
    for number in range(300):
        place.write(f"build/{number}", "x" * 4096)
    place.write("source", "old\n" * 1024)
    change(place, "rm -r build; sed -i 1s/old/new/ source")
    reverse(place, "undo", code=1)
    assert contents(place)["source"] == "old\n" * 1024


def test_undo_keeps_all_that_it_removes_whatever_the_limit(place):
    place.configure(sandbox={"limits": {"undoMb": 1}})
    round_trip(place, "head -c 2M /dev/urandom >made")


def test_the_oldest_turns_go_first(place):
    place.configure(sandbox={"limits": {"undoMb": 1}})
    for name in "abc":
        place.write(name, name * 400_000)
    for name in "abc":
        change(place, f"rm {name}")
    reverse(place, "undo")
    reverse(place, "undo")
    assert "nothing to undo" in reverse(place, "undo", code=1)
    assert contents(place) == {name: name * 400_000 for name in "bc"}


def test_a_state_folder_on_another_file_system(anywhere):
    anywhere.host("mkdir d; seq 99999 >d/big; seq 99999 >over; echo old >small; ln -s big d/link; chmod 444 d/big")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert os.stat(folder).st_dev != anywhere.project.stat().st_dev
        os.chown(folder, anywhere.machine.user or -1, -1)
        anywhere.env["MOH_HOME"] = folder
        round_trip(anywhere, "rm -rf d; seq 5 99999 >over; echo new >small")


def test_a_full_disk_stops_the_change(place):
    place.write("big", "x" * 2 * MB)
    place.write("small", "old")
    script = f"""
        mkdir -p $MOH_HOME/state/undo; mount -t tmpfs -o size=1m,mode=700 tmpfs $MOH_HOME/state/undo
        {MOH} exec --allow=bash -- 'echo new >small; echo new >big; rm big'; cat small; wc -c <big; {MOH} undo
    """
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script], cwd=place.project, env=place.env, capture_output=True, text=True
    )
    undone = "Undid a turn: “!echo new >small; echo new >big; rm big”.\n  changed small\n"
    assert done.stdout == f"new\n{2 * MB}\n{undone}", done.stderr
    assert "undo could not record the change (No space left on device)" in done.stderr
    assert contents(place) == {"big": "x" * 2 * MB, "small": "old"}


def test_two_conversations_in_one_project(place):
    place.write("both", "old\n")
    ids = []
    for name in ("one", "two"):
        done = place.run([call("bash", command=f"echo {name} >{name}; echo {name} >>both")], "--allow=bash")
        ids.append(turns(place)[-1].name.partition("-")[2])
        assert events(done, "tool_result")[0]["exitCode"] == 0
    assert "left    both: it has changed since" in reverse(place, "undo", ids[0], code=1)
    assert contents(place) == {"two": "two\n", "both": "old\none\ntwo\n"}
    reverse(place, "undo")
    assert contents(place) == {"both": "old\none\n"}


@pytest.mark.parametrize(
    "swap",
    [
        "mv d ../outside/d; ln -s ../outside/d d",
        "for f in d/*; do mv $f ../outside; ln -s ../../outside/${f#d/} $f; done; ln -s ../../outside/new d/removed",
    ],
    ids=["folder", "files"],
)
def test_undo_follows_no_link_out_of_the_project(anywhere, swap):
    anywhere.host("mkdir d; cd d; for f in changed removed mode moved; do echo old >$f; done")
    change(anywhere, "cd d; echo new >changed; rm removed; chmod 600 mode; mv moved there; echo new >made")
    anywhere.host(swap)
    before = snapshot(anywhere.project), snapshot(anywhere.outside)
    assert reverse(anywhere, "undo", code=1).count("  left    d/") == 5
    assert (snapshot(anywhere.project), snapshot(anywhere.outside)) == before


@pytest.mark.parametrize("flags", [[], ["--yolo"]], ids=["fenced", "yolo"])
def test_the_store_is_out_of_commands_reach(anywhere, flags):
    anywhere.host("seq 99999 >big")
    change(anywhere, "rm big")
    (turn,) = turns(anywhere)
    kept, log = snapshot(turn), shlex.quote(f"{turn}/0/log")
    attempts = [f"echo >>{log}", f"rm {log}", f"chmod 0 {log}", f"ln {log} mine", f"touch {turn}/new"]
    if not flags:
        attempts.append(f"cat {log}")
    expect(anywhere, *flags, fails=[*attempts, *(f"mv {folder} {folder}.old" for folder in turn.parents[:4])])
    assert snapshot(turn) == kept


def test_removing_a_big_tree_moves_it(anywhere):
    anywhere.host("mkdir -p tree/deep; for n in $(seq 20); do seq $n 30000 >tree/deep/$n; echo $n >tree/$n; done")
    listing = "find tree -type f -printf '%i %p\n' | sort"
    before = anywhere.host(listing)
    change(anywhere, "rm -r tree")
    kept = {path.stat().st_ino for path in turns(anywhere)[0].glob("0/*")}
    assert kept >= {int(line.split()[0]) for line in before.splitlines()}
    reverse(anywhere, "undo")
    assert anywhere.host(listing) == before


def test_files_and_folders_that_cannot_be_read(place):
    place.host("mkdir d; echo old >d/f; echo old >closed; chmod 0 closed")
    change(place, "echo new >d/f; chmod 0 d; rm -f closed")
    reverse(place, "undo")
    assert place.host("stat -c %a closed; chmod 600 closed; cat closed d/f") == "0\nold\nold\n"


def test_a_turn_that_only_touched_files_hides_no_earlier_one(place):
    place.write("old/a", "a")
    place.write("b", "b")
    before = snapshot(place.project)
    change(place, "mv old new; chmod 600 b")
    change(place, "touch new/a; printf b >b")
    assert reverse(place, "undo").count("Undid a turn") == 1
    assert snapshot(place.project) == before


def test_a_draft_that_a_kill_left_is_recorded(place):
    place.host("echo old >a; ln a ../outside/a")
    change(place, "echo new >>a")
    log = turns(place)[0] / "0/log"
    begun = [line for line in log.read_bytes().splitlines() if line.startswith((b'["Header"', b'["Change"'))]
    log.write_bytes(b"\n".join(begun))
    place.host("ln -f ../outside/a a")
    (place.project / os.fsdecode(base64.b64decode(json.loads(begun[-1])[2]))).write_text("ol")
    log.with_name("alive").touch()
    reverse(place, "undo")
    assert contents(place) == {"a": "old\n"}


class TestDamage:
    @pytest.fixture
    def log(self, place):
        place.write("a", "old")
        place.write("b", "old")
        place.write("big", "x" * 100_000)
        change(place, "printf new >big; printf new >a; printf new >b")
        return turns(place)[0] / "0/log"

    def spoil(self, log, start, nth=0):
        lines = log.read_bytes().splitlines()
        lines[[at for at, line in enumerate(lines) if line.startswith(start)][nth]] = b'["\xff\0'
        log.write_bytes(b"\n".join(lines))

    def test_a_torn_end_loses_nothing(self, place, log):
        os.truncate(log, log.stat().st_size - 20)
        reverse(place, "undo")
        assert contents(place) == {"a": "old", "b": "old", "big": "x" * 100_000}

    def test_a_torn_end_does_not_make_the_persons_edit_mohs(self, place, log):
        os.utime(log.with_name("alive"), (10**9, 10**9))
        place.write("b", "mine")
        self.spoil(log, b'["After"', -1)
        assert "left    b:" in reverse(place, "undo", code=1)
        assert contents(place) == {"a": "old", "b": "mine", "big": "x" * 100_000}

    def test_a_missing_change_is_told(self, place, log):
        self.spoil(log, b'["Change"', 1)
        assert "record is damaged" in reverse(place, "undo", code=1)
        assert contents(place) == {"a": "new", "b": "old", "big": "x" * 100_000}

    def test_a_missing_header_is_told(self, place, log):
        self.spoil(log, b'["Header"')
        assert f"remove {log.parent.parent}" in reverse(place, "undo", code=1)

    def test_a_line_over_the_limit_is_refused(self, place, log):
        os.truncate(log, 1 << 30)
        for command in ("undo", "diff"):
            assert f"a line of over 64 MB. To go on without it, remove {log.parent.parent}" in reverse(
                place, command, code=1
            )
        assert contents(place) == dict.fromkeys(("a", "b", "big"), "new")

    def test_changes_over_the_limit_are_refused(self, place, log, monkeypatch):
        monkeypatch.setattr(recorded, "_MAX_STEPS", 2)
        with pytest.raises(recorded.UndoFailure, match="over 2 changes"):
            recorded.Generation(str(log.parent), Project(str(place.project), ""))

    @pytest.mark.parametrize("harm", [Path.unlink, lambda blob: blob.write_text("y" * 100_000)], ids=["gone", "wrong"])
    def test_damaged_content_is_not_restored(self, place, log, harm):
        harm(max(log.parent.iterdir(), key=lambda path: path.stat().st_size))
        assert "left    big: what was kept of its old content is damaged" in reverse(place, "undo", code=1)
        assert contents(place) == {"a": "old", "b": "old", "big": "new"}


@pytest.mark.slow
def test_an_undo_whose_list_would_not_fit_a_message_still_succeeds(place):
    folder = "/".join(["\\1" * 250] * 14)  # JSON spells each of these in six bytes.
    change(place, f"f=$'{folder}'; mkdir -p $f; cd $f; for n in $(seq 1700); do : >$n; done")
    reverse(place, "undo")
    assert os.listdir(place.project) == [".git"]


@pytest.mark.skipif(os.geteuid(), reason="makes a device file")
def test_a_device_file_is_named_and_does_not_come_back_as_a_pipe(place):
    place.host("mknod null c 1 3")
    change(place, "rm null")
    assert "device file" in reverse(place, "undo", code=1)
    assert not (place.project / "null").exists()


def test_a_new_folder_that_cannot_be_listed_goes(place):
    change(place, "mkdir -m 0 closed")
    reverse(place, "undo")
    assert not (place.project / "closed").exists()
