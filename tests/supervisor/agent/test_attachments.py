"""`@path` in a message."""

# ruff: noqa: F811

import tempfile

import pytest
from PIL import Image

from moh.supervisor.agent.attachments import attachments
from tests.endpoint import endpoint  # noqa: F401


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("see @a.py, (@cache/) and @a.py's end", ["a.py", "cache/"]),
        ('@"b c" @b\\ c @a.py:12?', ["b c", "a.py"]),
        ("me@a.py asked @someone about @types/node and `x @a.py`", []),
        ("wait @... or @/, and @@ -1 +1 @@ in @.", ["."]),
        ("@cache\n@other(1)\ndef f(): ...", []),
        ("```\n@a.py\n```\n@cache", ["cache"]),
        ("@" + "." * 100_000 + " @\0 @", []),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_counts_as_a_mention(tmp_path, text, paths):
    for name in ("a.py", "b c"):
        (tmp_path / name).touch()
    (tmp_path / "cache").mkdir()
    assert [each.path for each in attachments(text, {}, str(tmp_path), "/nonexistent")] == paths


def test_mentions_pass_the_gate_and_a_refusal_is_told(place, endpoint):
    place.write("src/a.py", "CONTENT")
    place.write("denied", "SECRET")
    (place.outside / "key").write_text("SECRET")
    done = place.moh("run", "--deny", "read:denied", f"@src/a.py @src @denied @{place.outside}/key @src/typo.py")
    told = endpoint.told(0)
    assert "[I attached src/a.py]\n1\tCONTENT" in told
    assert "a.py" in told.partition("[I attached src]")[2].partition("[I could")[0]
    assert (told.count("I could not attach"), "SECRET" in told) == (2, False)
    assert done.stderr.count("✕ denied") == 2
    assert "@src/typo.py is not attached" in done.stderr
    place.moh("run", "again", "--resume", "--deny", "read:denied")
    assert endpoint.told().startswith(told)


def test_an_image_is_attached_as_one(place, endpoint):
    Image.new("RGB", (8, 8), "red").save(place.project / "mock-up.png")
    place.moh("run", "build @mock-up.png")
    parts = endpoint.bodies[0]["messages"][-1]["content"]
    assert [part["image_url"]["url"][:15] for part in parts if part["type"] == "image_url"] == ["data:image/png;"]


def test_a_file_in_the_persons_tmp_is_not_said_to_be_missing(anywhere):
    anywhere.record()
    with tempfile.NamedTemporaryFile(dir="/tmp", suffix=".png") as file:
        printed = anywhere.moh("run", f"see @{file.name}").stderr
    assert "Copy the file into the project" in printed
    assert "No such file" not in printed
