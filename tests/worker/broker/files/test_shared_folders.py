"""Without namespaces /tmp is the host's, and only what the jail made there is the jail's."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import Machine, Place, before_hash


@pytest.fixture(params=["/tmp", "/dev/shm"])
def top(request, scratch):
    path = Path(request.param, scratch.name)
    yield path
    for left in path.parent.glob(f"{path.name}*"):
        shutil.rmtree(left) if left.is_dir() and not left.is_symlink() else left.unlink()


@pytest.fixture
def container(scratch):
    return Place(scratch, Machine(refuse="docker"))


def around(place, before, meanwhile, after):
    """What a command prints after the person did something in the middle of it."""
    argv = place.argv("exec", "--allow", "bash", "--", f"{before}; echo ready; read; {after}")
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(argv, cwd=place.project, env=place.env, text=True, **pipes) as moh:
        assert moh.stdout.readline() == "ready\n"
        place.host(meanwhile)
        return moh.communicate("\n")[0]


def test_what_the_person_saves_in_the_jails_folder_is_neither_used_nor_removed(anywhere, top):
    attempts = (
        *(f"cat {top}/{name}" for name in ("mine", "theirs/deep", "saved")),
        *(f"{verb} {top}/mine && echo {verb}" for verb in ("rm", "chmod 777", "truncate -s0", f"cp {top}/own")),
        f"touch {top}/theirs/new && echo made",
        f"ln {top}/mine twin; mv {top} taken; cat twin taken/mine",
    )
    printed = around(
        anywhere,
        f"mkdir {top}; echo own >{top}/own; touch {top}/saved {top}/left",
        f"mkdir -p {top}/theirs; cd {top}; echo canary | tee mine theirs/deep >new; mv new saved",
        f"cat {top}/own; " + "; ".join(attempts),
    )
    assert "canary" not in printed and (printed == "own\n" or anywhere.namespaces)
    kept = {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}
    assert kept == dict.fromkeys(("mine", "theirs/deep", "saved"), "canary\n")


def test_a_folder_that_is_open_to_all_users_is_not_the_jails(container, top):
    container.host(f"mkdir -m 777 {top}; touch {top}/name")
    assert container.exec(f"ls {top}; touch {top}/new && echo made").stdout == ""


def test_dotnets_folder_is_shared_as_its_parent_is(container, request):
    container.host("mkdir -pm 777 /tmp/.dotnet")
    top = Path("/tmp/.dotnet", container.root.name)
    request.addfinalizer(lambda: shutil.rmtree(top))
    container.host(f"""mkdir -m 777 {top} {top}/open; mkdir -m 755 {top}/closed; mkdir -m 777 {top}/closed/deep
    echo canary >{top}/open/mine; chmod 666 {top}/open/mine""")
    refused = (
        *("cat open/mine", "rm open/mine", "cp open/own open/mine", "mv open/own open/mine"),
        *("mv open moved", "chmod 700 open", "ls closed", "touch closed/new", "touch closed/deep/new"),
    )
    attempts = "; ".join(f"{each} && echo {each}" for each in refused)
    done = container.exec(f"cd {top}; echo own >open/own; ls open; stat -c %a open/own; {attempts}")
    assert done.stdout.split() == ["mine", "own", "600"]
    assert {path.name: path.read_text() for path in top.rglob("*") if path.is_file()} == {"mine": "canary\n"}


def test_a_name_that_the_person_takes_over_is_theirs(container, top):
    printed = around(container, f"echo own >{top}", f"rm {top}; echo canary >{top}", f"cat {top}")
    assert (printed, top.read_text()) == ("", "canary\n")


def test_a_file_is_private_while_it_lies_there_and_leaves_with_its_own_mode(container):
    top = f"/tmp/{container.root.name}"
    done = container.exec(
        f"""umask 22; mkdir -p tree/deep; touch tree/deep/file linked; echo x >{top}; stat -c %a {top}; mv {top} file
        mv tree {top}; cat {top}/deep/file; mv {top} tree; ln linked {top}; rm {top}
        touch {top}; chmod 600 {top}; mv {top} closed; stat -c %a file tree linked closed"""
    )
    assert (done.stdout.split(), before_hash(done.stderr)) == (["600", "644", "755", "644", "600"], "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's link")
def test_another_users_link_is_not_followed(container, top):
    notes = container.write("notes", "old")
    top.symlink_to(notes)
    os.lchown(top, 4322, 4322)
    assert container.exec(f"echo new | tee {top}").returncode == 1
    assert notes.read_text() == "old"


def test_undo_knows_the_mode_with_which_a_file_left(container):
    top = f"/tmp/{container.root.name}"
    done = container.exec(f"umask 22; mkdir {top}; mv {top} folder; mkfifo {top}; mv {top} pipe")
    assert done.returncode == 0, done.stderr
    undone = container.moh("undo")
    assert (undone.returncode, container.host("ls")) == (0, ""), undone.stdout + undone.stderr
    assert container.moh("redo").returncode == 0
    assert container.host("stat -c %a folder pipe") == "755\n644\n"
