import os

from tests.supervisor.agent.tools.using import bash, glob, grep, outputs, reply
from tests.support import events

TREE = "a.py src/b.py src/c.ts src/deep/d.py src/gen/e.py app/[id]/page.ts .hidden/f.py x.log keep.log build/g.py mine"
GLOBS = {
    "*.py": ".hidden/f.py a.py src/b.py src/deep/d.py",
    "**/*.py": ".hidden/f.py a.py src/b.py src/deep/d.py",
    "./*.py": "a.py",
    "src/*": "src/b.py src/c.ts",
    "src/": "src/b.py src/c.ts src/deep/d.py",
    "src/**": "src/b.py src/c.ts src/deep/d.py",
    "src/**/*.py": "src/b.py src/deep/d.py",
    "src/deep/d.py": "src/deep/d.py",
    "*/*.{py,ts}": ".hidden/f.py src/b.py src/c.ts",
    "{src/deep,app/*}/*": "app/[id]/page.ts src/deep/d.py",
    "app/[id]/*.ts": "app/[id]/page.ts",
    "[a-b].p?": "a.py src/b.py",
    "[!a-d].py": ".hidden/f.py",
    "*.log": "keep.log",
    **dict.fromkeys(["x.log", "build/**", "build/*.py", "src/gen/*", "mine", ".git/*", "**/HEAD"], "[No match.]"),
}


def test_glob_matches_paths_and_never_lists_what_git_ignores(anywhere):
    for name in TREE.split():
        anywhere.write(name, "word\n")
    anywhere.write(".gitignore", "*.log\n!keep.log\nbuild/\n/src/gen/\n")
    anywhere.write(".git/info/exclude", "mine\n")
    calls = [*map(glob, GLOBS), grep("word", glob="*.log"), grep("word", path="src"), grep("word", path="build")]
    *listed, logs, source, named = outputs(anywhere, calls)
    assert dict(zip(GLOBS, (each.replace("\n", " ") for each in listed), strict=True)) == GLOBS
    assert logs == "keep.log:1:word"
    assert source == "src/b.py:1:word\nsrc/c.ts:1:word\nsrc/deep/d.py:1:word"
    assert named == "build/g.py:1:word"


def test_grep(place):
    files = {
        "windows.txt": b"no\r\nan end\r\n",
        "two\nlines: x": b"odd\n",
        os.fsdecode(b"caf\xe9"): b"latin \xe9\n",
        "binary": b"blob\0\n",
        "late-binary": b"early\n" + b"-\n" * 100_000 + b"\0",
        "many": b"many\n" * 600,
        "wide": b"wide" + b"x" * 100_000,
        "-flag": b"--flag\n",
    }
    for name, content in files.items():
        (place.project / name).write_bytes(content)
    place.host("mkfifo pipe")
    cases = [
        (grep("end$"), "windows.txt:2:an end"),
        (grep("(?i)ODD"), "two\\nlines: x:1:odd"),
        (grep("latin"), "caf\ufffd:1:latin \ufffd"),
        (grep("blob"), "[No match.]"),
        (grep("--flag", path="-flag"), "-flag:1:--flag"),
        (grep("end|odd", glob="!*.txt"), "two\\nlines: x:1:odd"),
    ]
    others = [grep("many"), grep("wide"), grep("blob", path="binary"), grep("early|odd")]
    bad = [grep("("), grep("a", path="missing"), grep("a", path="pipe"), glob("*.{py")]
    *exact, many, wide, binary, late, regex, missing, fifo, braces = outputs(
        place, [c for c, _ in cases] + others + bad
    )
    assert exact == [expected for _, expected in cases]
    assert many.endswith("many:500:many\n[There are more than 500. Narrow the search.]")
    assert wide.startswith("wide:1:widexx")
    assert len(wide) < 400
    assert binary.startswith("binary: binary file matches")
    assert {"late-binary:1:early", "two\\nlines: x:1:odd"} <= set(late.splitlines())
    assert "unclosed group" in regex
    assert "No such file" in missing
    assert "a FIFO" in fifo
    assert "not closed" in braces


def test_denied_files_are_counted_and_neither_searched_nor_named(anywhere):
    place = anywhere
    for name, text in {"private/a.txt": "word", "private/b.txt": "", "src/.env": "word", "src/c.txt": "word"}.items():
        place.write(name, f"{text}\n")
    place.write("clean/d.txt", "word\n")
    place.write("clean/d.swp", "word\n")
    place.host("mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore")
    # ripgrep follows a link to an ignore file. Were it able to read this one, it would skip the file named `word`.
    place.write("clean/word", "word\n")
    place.host("ln -s ../private/a.txt clean/.ignore; ln -s ../src/.env clean/link")
    calls = [grep("word"), grep("absent"), grep("word", glob="*.txt"), glob("*.txt"), grep("word", path="src/.env")]
    calls += [glob("private/*"), bash("echo word >new; mkdir fresh; echo word >fresh/e"), grep("word", glob="{new,e}")]
    done = place.run([reply(*calls)], "--deny", "read:private/**", "--deny", "read:.env", "--allow", "bash")
    found, absent, texts, listed, file, folder, _, fresh = (each["output"] for each in events(done, "tool_result"))
    three, two = (f"\n[{count} files were skipped: reading is denied.]" for count in (3, 2))
    assert found == "clean/d.txt:1:word\nclean/word:1:word\nsrc/c.txt:1:word" + three
    assert absent == "[No match.]" + three
    assert texts == "clean/d.txt:1:word\nsrc/c.txt:1:word" + two
    assert listed == "clean/d.txt\nsrc/c.txt" + two
    assert file.startswith("Refused")
    assert folder.startswith("Refused")
    assert fresh == "fresh/e:1:word\nnew:1:word"
    assert not events(done, "blocked")


def test_a_hard_link_to_a_denied_file_is_not_searched(place):
    place.write(".env", "word\n")
    place.host("mkdir clean; ln .env clean/twin")
    (told,) = outputs(place, [grep("word", path="clean")], "--deny", "read:.env")
    assert told == "[No match.]\n[1 file was skipped: reading is denied.]"


def test_searching_outside_the_project_and_in_yolo(place):
    (place.outside / "a").write_text("word\n")
    place.write(".env", "word\n")
    calls = [grep("word", path=str(place.outside)), glob(f"{place.outside}/*"), grep("word")]
    expected = [
        f"{place.outside}/a:1:word",
        f"{place.outside}/a",
        "[No match.]\n[1 file was skipped: reading is denied.]",
    ]
    assert outputs(place, calls, "--deny", "read:.env", "--allow", f"read:{place.outside}/**") == expected
    assert outputs(place, calls, "--deny", "read:.env", "--yolo") == expected


def test_grep_shows_lines_of_context(place):
    place.write("a-1", "".join(f"{word}\n" for word in ["a", "hit", "b", "c", "d", "hit"]))
    place.write("b", "hit\n" * 2)
    (found,) = outputs(place, [grep("hit", context=1)])
    assert found.split("\n") == [
        *("a-1-1-a", "a-1:2:hit", "a-1-3-b", "--", "a-1-5-d", "a-1:6:hit", "--", "b:1:hit", "b:2:hit")
    ]


def test_ripgreps_advice_to_add_a_flag_says_where_one_can_be_given(place):
    *flags, unclosed = outputs(place, [grep("a(?!b)"), grep(r"a\nb"), grep("(")])
    assert all("This tool takes no flags: for that, run rg with bash" in each for each in flags)
    assert "flags" not in unclosed
