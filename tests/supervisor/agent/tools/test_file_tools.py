import os
import random
import stat

from tests.supervisor.agent.tools.using import bash, edit, in_turn, outputs, read, results, write

BOM = b"\xef\xbb\xbf"
EDITS = {  # The file, oldText, newText, and the file afterwards.
    "lf": (b"a\nb\n", "a\n", "a\nx\n", b"a\nx\nb\n"),
    "crlf": (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
    "crlf-one-line": (b"a\r\nb\r\n", "a", "a\nx", b"a\r\nx\r\nb\r\n"),
    "crlf-spelled": (b"a\r\nb\r\n", "a\r\n", "x\r\n", b"x\r\nb\r\n"),
    "crlf-from-line-end": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    "crlf-last-line": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "mixed-beside": (b"a\r\nb\nc\r\n", "b", "b\nx", b"a\r\nb\nx\nc\r\n"),
    "mixed-across": (b"z\na\r\nb\nc\r\n", "a\nb\nc", "x", b"z\nx\r\n"),
    "bom": (BOM + b"a\n", "a", "é", BOM + "é\n".encode()),
    "latin-1": (b"caf\xe9\nb\n", "b", "x", b"caf\xe9\nx\n"),
    "no-final-newline": (b"a\nb", "a", "x", b"x\nb"),
    "other-separators": (b"a\x0c\rb\xe2\x80\xa8\n", "b", "x", b"a\x0c\rx\xe2\x80\xa8\n"),
    "backslashes": (b"a\n", "a", r"\1\g<0>$&", b"\\1\\g<0>$&\n"),
}
BAD_EDITS = {  # The same, with what the model is told.
    "absent": (b"a\n", "b", "x", "not in the file"),
    "trailing-space": (b"z\na \nb\n", "a\nb", "x", r'JSON: "a \nb"'),
    "no-break-space": ("a\xa0b".encode(), "a b", "x", r'"a\u00a0b"'),
    "lone-cr": (b"a\rb\r", "a\nb", "x", r'"a\rb"'),
    "accent-apart": ("e\u0301".encode(), "\xe9", "x", r'"e\u0301"'),
    "twice": (b"aaa\n", "aa", "x", "more than once"),
    "twice-mixed": (b"a\nb a\r\nb", "a\nb", "x", "more than once"),
    "empty": (b"a\n", "", "x", "oldText is empty"),
    "into-latin-1": (b"caf\xe9\nb\n", "b", "é", "not UTF-8"),
    "from-latin-1": (b"caf\xe9\n", "caf\ufffd", "x", "not UTF-8"),
    "utf-16": ("a\n".encode("utf-16"), "a", "x", "UTF-16"),
    "binary": (b"a\0", "a", "x", "binary"),
}


def test_an_edit_changes_no_byte_outside_its_match(place):
    cases = EDITS | BAD_EDITS
    for name, (content, *_) in cases.items():
        (place.project / name).write_bytes(content)
    told = outputs(place, [edit(name, old, new) for name, (_, old, new, _) in cases.items()], "--allow", "edit")
    for (name, (before, _, _, expected)), output in zip(cases.items(), told, strict=True):
        assert (place.project / name).read_bytes() == (expected if name in EDITS else before), name
        assert ("Edited" if name in EDITS else expected) in output, name


def test_edits_of_files_with_any_mix_of_line_endings(place):
    chance, calls, expected = random.Random(1), [], {}
    for number in range(100):
        before, inside, after = ("".join(chance.choices(["a", "\n", "\r\n"], k=chance.randrange(12))) for _ in range(3))
        old = inside.lstrip("a") + "<>" + inside
        (place.project / str(number)).write_bytes(f"{before}{old}{after}".encode())
        calls.append(edit(number, old.replace("\r", ""), "X"))
        expected[str(number)] = f"{before}X{after}".encode()
    results(place, calls, "--allow", "edit")
    assert {name: (place.project / name).read_bytes() for name in expected} == expected


def test_a_write_is_atomic_and_keeps_the_mode(anywhere):
    place = anywhere
    script = place.write("run.sh", "old\n")
    script.chmod(0o750)
    place.write("frozen", "old\n").chmod(0o444)
    calls = [write("run.sh", "new\n"), edit("run.sh", "new", "newer"), write("a/b/c.txt", "x\r\n"), write("frozen", "")]
    with script.open() as held:
        told = in_turn(place, [read("run.sh"), read("frozen"), *calls], "--allow", "write")
        assert held.read() == "old\n"
    assert (script.read_text(), stat.S_IMODE(script.stat().st_mode)) == ("newer\n", 0o750)
    assert (place.project / "a/b/c.txt").read_bytes() == b"x\r\n"
    assert "read-only" in told[-1]
    assert sorted(os.listdir(place.project)) == [".git", "a", "frozen", "run.sh"]


def test_targets_that_are_not_plain_files(place):
    place.write("real/file", "a\n")
    (place.outside / "secret").write_text("hidden")
    place.host(
        f"ln -s real/file link; ln -s real/new dangling; ln -s loop loop; ln -s {place.outside} out; mkfifo pipe"
    )
    cases = [
        (edit("link", "a", "b"), "Edited"),
        (read("link"), "1\tb"),
        (write("dangling", "x"), "Wrote 1 bytes"),
        (read("real"), "1\tfile\n2\tnew"),
        (read("real/", offset=2), "2\tnew"),
        (read("out/secret"), "outside the project"),
        (write("out/new", "x"), "asked about every time"),
        (read("missing"), "No such file"),
        (edit("missing", "a", "b"), "No such file"),
        (write("real/file/below", "x"), "Not a directory"),
        *((call, "a symbolic link") for call in (read("loop"), write("loop", "x"))),
        *((call, "a FIFO") for call in (read("pipe"), write("pipe", "x"), edit("pipe", "a", "b"))),
        *((call, "a folder") for call in (write("real", "x"), write("new/", "x"), edit("real", "a", "b"))),
    ]
    for (call, expected), output in zip(cases, outputs(place, [c for c, _ in cases], "--allow", "write"), strict=True):
        assert expected in output, call
    assert (place.project / "link").is_symlink()
    assert (place.project / "real/new").read_text() == "x"
    assert os.listdir(place.outside) == ["secret"]


def test_reading(place):
    files = {
        "clean": "é\nb\n".encode(),
        "windows": BOM + "é\r\nb\r\n".encode(),
        "unended": "é\nb".encode(),
        "latin-1": b"\xe9\n",
        "replacement": "\ufffd\n".encode(),
        "utf-16": "é\n".encode("utf-16"),
        "empty": b"",
        "wide": b"x" * 50_000 + b"\nnext\n",
        "long": b"".join(b"%d\n" % n for n in range(1, 3001)),
    }
    for name, content in files.items():
        (place.project / name).write_bytes(content)
    *whole, part, past = outputs(place, [*map(read, files), read("long", offset=7, limit=1), read("long", offset=3001)])
    told = dict(zip(files, whole, strict=True))
    assert told["clean"] == told["windows"] == told["unended"] == "1\té\n2\tb"
    assert "not UTF-8" in told["latin-1"]
    assert told["replacement"] == "1\t\ufffd"
    assert "UTF-16" in told["utf-16"]
    assert told["empty"] == "[The file is empty.]"
    assert told["wide"].startswith(f"1\t{'x' * 2000} [the line is cut here]\n2\tnext\n[For the rest of a cut line")
    assert told["long"].endswith("2000\t2000\n[There is more: read on with offset=2001.]")
    assert part == "7\t7\n[There is more: read on with offset=8.]"
    assert "ends before line 3001" in past


def test_a_file_of_100_mb(place):
    lines = b"%s\r\n" % (b"x" * 98) * 1_000_000
    (place.project / "big").write_bytes(lines + b"last\r\n")
    calls = [edit("big", "last", "end\nof it"), read("big", offset=1_000_001)]
    calls += [bash("truncate -s 257M huge"), edit("huge", "a", "b")]
    _, end, _, huge = outputs(place, calls, "--auto-accept")
    assert end == "1000001\tend\n1000002\tof it"
    assert (place.project / "big").read_bytes() == lines + b"end\r\nof it\r\n"
    assert "over 256 MB" in huge


def test_a_name_that_the_locale_cannot_spell_costs_one_step(place):
    place.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    name, content = outputs(place, [write("é", ""), write("a", "é")], "--allow", "write")
    assert "LC_ALL=C.UTF-8" in name
    assert content.startswith("Wrote 2 bytes")
