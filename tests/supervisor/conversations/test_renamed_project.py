"""A project is its folder, under whatever name."""

import json
import shutil

from tests.support import call, events


def converse(place, *flags, command="true"):
    done = place.run([call("bash", command=command)], "--allow", "bash", *flags)
    assert done.returncode == 0, done.stderr
    return events(done, "session_start")[0]["id"]


def listed(place):
    return [each["id"] for each in json.loads(place.moh("sessions", "--json").stdout)]


def rename(place, name):
    place.project = place.project.rename(place.root / name)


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
