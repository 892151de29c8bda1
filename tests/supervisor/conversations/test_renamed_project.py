"""A project is its folder, under whatever name."""

import json
import shutil

import pytest

from tests.support import call, events


def converse(place, *flags, command="true"):
    done = place.run([call("bash", command=command)], "--allow", "bash", *flags)
    assert done.returncode == 0, done.stderr
    return events(done, "session_start")[0]["id"]


def listed(place):
    return [each["id"] for each in json.loads(place.moh("sessions", "--json").stdout)]


def files(project):
    paths = {path.relative_to(project): path for path in project.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in paths.items() if ".git" not in name.parts}


def rename(place, name):
    place.project = place.project.rename(place.root / name)


@pytest.mark.slow
def test_conversations_follow_a_renamed_project(anywhere):
    first, old = converse(anywhere), anywhere.project
    rename(anywhere, "renamed")
    second = converse(anywhere)
    assert listed(anywhere) == [second, first]
    assert converse(anywhere, f"--resume={first}") == first
    rename(anywhere, "again")

    renamed, anywhere.project = anywhere.project, old
    (old / ".git").mkdir(parents=True)
    assert converse(anywhere) not in (first, second)
    anywhere.project = renamed
    assert listed(anywhere) == [first, second]
    assert converse(anywhere, "--resume", "--allow=read") == first


def test_a_new_checkout_at_the_same_path_has_the_old_conversations(place):
    first = converse(place)
    shutil.rmtree(place.project)
    (place.project / ".git").mkdir(parents=True)
    assert converse(place, "--resume", "--allow=read") == first


def test_a_conversation_whose_project_is_gone_resumes_by_its_id(place):
    """As after a move to another disk, which makes a new folder."""
    first, old = converse(place), place.project
    place.project = shutil.copytree(old, place.root / "copy")
    assert place.run([], f"--resume={first}").returncode == 2
    shutil.rmtree(old)
    assert converse(place, f"--resume={first}") == first


def test_undo_follows_a_renamed_project_and_spares_its_successor(anywhere):
    anywhere.host("mkdir folder; echo old | tee changed folder/kept; git add -A; git commit -qm start")
    before, old = files(anywhere.project), anywhere.project
    converse(anywhere, command="echo new >changed; mv folder moved; git add -A; git commit -qm more")
    after = files(anywhere.project)
    rename(anywhere, "renamed")
    shutil.copytree(anywhere.project, old)
    successor = files(old)

    assert "+new" in anywhere.moh("diff").stdout
    assert "nothing to undo" in anywhere.moh("undo", cwd=old).stderr
    for number, (command, goal) in enumerate((("undo", before), ("redo", after), ("undo", before))):
        done = anywhere.moh(command)
        assert done.returncode == 0, done.stdout + done.stderr
        assert anywhere.host("git status --short") == "" and files(anywhere.project) == goal
        rename(anywhere, f"name-{number}")
    assert files(old) == successor


def test_a_renamed_project_that_is_then_removed_comes_back(place):
    converse(place, command="echo text >file")
    rename(place, "renamed")
    place.exec(f"rm -r {place.project}", "--yolo")
    assert place.moh("undo", "--cwd", place.project, cwd=place.root).returncode == 0
    assert (place.project / "file").read_text() == "text\n"
