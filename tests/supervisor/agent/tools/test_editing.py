import random
import tempfile
from pathlib import Path

from moh.supervisor.gate.client import Edited, Once
from tests.supervisor.agent.tools.using import bash, edit, glob, grep, in_turn, outputs, read, write
from tests.supervisor.driving import conversation
from tests.support import Place


def edits(path, *pairs):
    names = ("oldText", "newText", "replaceAll")
    return "edit", {"path": path, "edits": [dict(zip(names, pair, strict=False)) for pair in pairs]}


def test_replacing_every_match(place):
    chance, calls, expected = random.Random(1), [], {}
    for number in range(50):
        text = "".join(chance.choices(["a", "b", "\n", "\r\n"], k=30)) + "aa"
        (place.project / str(number)).write_bytes(text.encode())
        calls.append(("edit", edit(number, "aa", "aaa")[1] | {"replaceAll": True}))
        expected[str(number)] = text.replace("aa", "aaa").encode(), text.count("aa")
    for (name, (content, count)), told in zip(expected.items(), outputs(place, calls, "--allow", "edit"), strict=True):
        assert (place.project / name).read_bytes() == content
        assert told.endswith(f"/{name} in {count} places" if count > 1 else f"/{name}")


def test_several_edits_are_made_all_or_not_at_all(place):
    file = place.write("f", "one\r\ntwo\r\nthree two\n")
    failing = {
        "edit 2 of 2: oldText is not in the file": edits("f", ("one", "1"), ("four", "4")),
        "more than once: 2 times, at lines 2, 3": edits("f", ("one", "1"), ("two", "2")),
        "edits 1 and 2 overlap at line 1": edits("f", ("one\nt", "1"), ("ne", "2")),
        "give oldText and newText, or edits": ("edit", {"path": "f", "oldText": "one"}),
        "missing required field `newText`": edits("f", ("one",)),
        "inside each of the edits": ("edit", edits("f", ("one", "1"))[1] | {"replaceAll": True}),
        f"{place.project}/g: No such file": edits("g", ("one", "1")),
    }
    swap = "edit", edits("f", ("two", "one\n", True), ("one", "two", None))[1] | {"oldText": "", "newText": ""}
    *told, done = outputs(place, [*failing.values(), swap], "--allow", "edit")
    for expected, output in zip(failing, told, strict=True):
        assert expected in output
    assert done == f"Edited {file} in 3 places"
    assert file.read_bytes() == b"two\r\none\r\n\r\nthree one\n\n"


def test_a_miss_names_the_nearest_place(place):
    place.write("f", "import os\n\ndef area(width, height):\n    total = width * height\n    return total\n")
    olds = ["def area(width, height):\n  total = width + height\n  return total", "def area(width, hight):", "zebra"]
    block, line, nothing = outputs(place, [edit("f", old, "") for old in olds], "--allow", "edit")
    assert "nearest text starts at line 3, and first differs at line 4" in block
    assert "nearest text starts at line 3." in line
    assert "nearest" not in nothing


async def test_several_edits_are_one_question_whose_texts_can_be_edited(here):
    file = here.write("f", "one\ntwo\n")
    async with conversation(here) as talk:
        call = edits("f", ("one", "1"), ("two", "2"))
        assert (await talk.do(call, Edited("no parts"))).status == "error"
        await talk.do(call, lambda: Edited(talk.questions[0].editable.replace("2", "II")), Once())
        assert "-one\n-two\n+1\n+2\n" in talk.questions[0].diff
    assert file.read_text() == "1\nII\n"


def test_any_part_of_a_long_line(place):
    key = place.env["OPENAI_API_KEY"] = "sk-proj-Zq81hTnV4xWm7Kd2Lp90"
    line = "".join(f"é{number}," for number in range(10_000))
    place.write("bundle", f"first\n{line}\r\n{'x' * 3000}{key};\n")
    calls = [read("bundle", offset=2, column=column) for column in (0, 2001, 42_001, 99_999)]
    start, middle, end, past, secret = outputs(place, [*calls, read("bundle", offset=3, column=3004)])
    assert "column=2001" in start
    assert middle == f"2\t{line[2000:42_000]}\n[The line goes on: read on with column=42001.]"
    assert end == f"2\t{line[42_000:]}"
    assert f"line 2 has only {len(line)} characters" in past
    assert secret == "3\t[redacted];"


def test_tmpdir_is_the_same_folder_for_commands_and_file_tools(anywhere):
    calls = [write("$TMPDIR/notes/b", "one\n"), edit("${TMPDIR}/notes/b", "one", "two"), bash("cat $TMPDIR/notes/b")]
    calls += [read("$TMPDIR/notes/b"), grep("two", path="$TMPDIR"), glob("${TMPDIR}/notes/*"), read("$TMPDIRs")]
    for flag in ("--allow=bash", "--yolo"):
        wrote, _, printed, shown, found, listed, other = in_turn(anywhere, calls, flag)
        assert (wrote, printed, shown) == ("Wrote 4 bytes to $TMPDIR/notes/b", "two\n", "1\ttwo")
        assert found.endswith("/notes/b:1:two")
        assert listed.endswith("/notes/b")
        assert f"{anywhere.project}/$TMPDIRs: No such file" in other


def test_tmpdir_does_not_lead_into_a_project_that_lies_in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        place = Place(Path(folder))
        outputs(place, [write(f"$TMPDIR/{place.project.relative_to('/tmp')}/new", "x")])
        assert not (place.project / "new").exists()
        place.write("old", "needle")
        assert outputs(place, [grep("needle", path="$TMPDIR")]) == ["[No match.]"]


def test_a_miss_shows_the_white_space_at_the_ends_of_the_text(place):
    place.write("Makefile", "all:\n\tcc a.c  \n\n")
    calls = [edit("Makefile", old, "x") for old in ("    cc a.c", "cc a.c\n", "cc  a.c")]
    shown = [each.partition("as JSON: ")[2] for each in outputs(place, calls, "--allow", "edit")]
    assert shown == [r'"\tcc a.c".', r'"cc a.c  \n".', '"cc a.c".']
