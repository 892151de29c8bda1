"""Undo leaves what may hold the last copy of a file that was too large to keep."""

import pytest

from tests.support import call
from tests.worker.undo.test_hard_cases import change, reverse

COMMIT = "git -c user.name=a -c user.email=a@b.test commit -qm"
SOURCE = "def one():\n    return 1\n\n\ndef two():\n    return 2\n"
EDIT = "sed -i 's/return 1/return 111/' a.py"


@pytest.fixture
def digest(place):
    place.configure(sandbox={"limits": {"undoMb": 1}})
    place.write("a.py", SOURCE)
    return place.host("echo first >log; seq 200000 | tee big | sha256sum")


@pytest.mark.parametrize(
    ("command", "reading"),
    [
        ("gzip big", "zcat big.gz"),
        ("mkdir out; tar czf out/a.tgz big; rm big; mv out moved", "tar xzOf out/a.tgz"),
        ("split -b 128880 big; rm big", "cat x??"),  # The last piece has 95 bytes.
        ("cp big x; : >big", "cat x"),
        ("cat big >>log; rm big", "tail -n+2 log"),
        ("mv big $TMPDIR; gzip <$TMPDIR/big >log", "zcat log"),
        (f"git init -q; git add big; {COMMIT} big; rm big", "git show HEAD:big"),
    ],
)
def test_the_only_copy_stays_and_an_edit_goes(place, digest, command, reading):
    change(place, f"{EDIT}; {command}")
    assert "may hold the only copy" in reverse(place, "undo", code=1)
    assert place.host(f"{reading} | sha256sum") == digest
    assert (place.project / "a.py").read_text() == SOURCE


def test_a_copy_that_an_earlier_turn_made_stays(place, digest):
    change(place, "gzip -k big")
    change(place, "rm big")
    reverse(place, "undo", code=1)
    assert "such as big. If not, remove it with `rm`" in reverse(place, "undo", code=1)
    assert place.host("zcat big.gz | sha256sum") == digest


def test_going_back_several_turns(place, digest):
    for flags, command in (((), EDIT), (("--resume",), "tar czf a.tgz big"), (("--resume",), "rm big")):
        assert place.run([call("bash", command=command)], "--allow", "bash", *flags).returncode == 0
    reverse(place, "undo", "--all", code=1)
    assert place.host("tar xzOf a.tgz | sha256sum; cat a.py") == digest + SOURCE


def test_the_copy_goes_once_the_file_is_back(place, digest):
    change(place, "gzip big")
    place.host("gunzip -k big.gz")
    reverse(place, "undo")
    assert not (place.project / "big.gz").exists()


def test_edits_and_their_commit_go_although_a_build_folder_is_lost(place, digest):
    place.host(f"git init -q; git add a.py; {COMMIT} first; mkdir build; mv big build")
    change(place, f"{EDIT}; echo more >>log; echo 'x = 1' >new.py; {COMMIT} second a.py; rm -r build")
    assert "only copy" not in reverse(place, "undo", code=1)
    assert place.host("git log --format=%s; cat a.py log; ls") == f"first\n{SOURCE}first\na.py\nbuild\nlog\n"


def test_small_files_past_the_limit(place, digest):
    place.host("head -c 1032116 /dev/urandom >filler; mkdir dir; seq 50 >dir/a; seq 60 >dir/b; seq 70 >c")
    change(place, f"{EDIT}; rm filler; tar czf a.tgz dir; rm -r dir; cp c d; rm c")
    reverse(place, "undo", code=1)
    assert place.host("tar xzOf a.tgz dir/b | wc -l; wc -l <d; cat a.py") == f"60\n70\n{SOURCE}"


@pytest.fixture
def build(place, digest):
    """Once `filler` has gone, this folder's files are not kept. They have every size that a small edit could have."""
    place.host(f"git init -q; git add a.py; {COMMIT} first; head -c 1032116 /dev/urandom >filler")
    for size in range(1, 200):
        place.write(f"build/{size}.d", "x" * size)


def test_edits_and_their_commit_go_although_many_small_files_are_lost(place, build):
    edits = f"echo 'x = 1' >>a.py; echo 'import a' >new.py; git add a.py new.py; {COMMIT} second"
    change(place, f"rm filler; rm -r build; {edits}")
    assert "only copy" not in reverse(place, "undo", code=1)
    assert place.host("git log --format=%s; cat a.py; ls") == f"first\n{SOURCE}a.py\nbig\nbuild\nfiller\nlog\n"


@pytest.mark.parametrize(
    ("command", "reading"),
    [
        ("cp build/77.d .", "cat 77.d"),
        ("tar czf a.tgz build/77.d", "tar xzOf a.tgz"),
        (f"git add build/77.d; {COMMIT} second", "git show HEAD:build/77.d"),
    ],
)
def test_a_copy_of_one_of_many_small_files_stays(place, build, command, reading):
    change(place, f"rm filler; {command}; rm -r build")
    reverse(place, "undo", code=1)
    assert place.host(reading) == "x" * 77


def test_small_files_go_although_a_large_one_was_changed(place, digest):
    place.host(r"printf 'old\0' >icon")
    change(place, r"echo more >>big; echo 'x = 1' >new.py; printf 'new\0' >icon")
    assert "only copy" not in reverse(place, "undo", code=1)
    assert place.host("cat icon; ls") == "old\0a.py\nbig\nicon\nlog\n"


def test_a_file_that_was_put_aside_in_one_turn_and_back_in_the_next_stays(place, digest):
    change(place, "mv big ~")
    change(place, f"mv ~/big .; {EDIT}")
    assert "left    big: it may hold the only copy" in reverse(place, "undo", code=1)
    assert place.host("sha256sum <big; cat a.py") == digest + SOURCE


def test_an_earlier_loss_does_not_hold_up_a_turn_that_redo_can_bring_back(place, digest):
    change(place, "rm big")
    change(place, "head -c 100000 /dev/urandom >made")
    reverse(place, "undo")
    assert not (place.project / "made").exists()
