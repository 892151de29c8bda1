"""Every subcommand copes with a stdout that is full, or takes only ASCII."""

import json
import subprocess

import pytest

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0"}


def test_what_the_locale_cannot_spell_is_escaped(place):
    place.exec("true é")
    for command in (["audit"], ["sessions"], ["sessions", "true"], ["manual", "audit"]):
        done = place.moh(*command, env=place.env | ASCII)
        assert (done.returncode, done.stderr) == (0, "") and done.stdout.isascii()
        assert command[0] == "manual" or "true \\xe9" in done.stdout


def test_an_export_is_utf_8_in_any_locale(place):
    place.record()
    place.moh("run", "--provider", "recorded/modèle", "go")
    assert json.loads(place.moh("usage", "export", "--json", env=place.env | ASCII).stdout)["model"] == "modèle"


@pytest.mark.parametrize("command", ["audit", "clean", "diff"])
def test_a_full_disk_is_named(place, command):
    place.exec("echo a > a")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            place.argv(command), cwd=place.project, env=place.env, stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1
    assert done.stderr == b"moh: a write failed: No space left on device. Make room, and run it again.\n"
