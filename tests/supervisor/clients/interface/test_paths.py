"""Which paths `@` offers, in which order, and how it spells them."""

import os
import random

import pytest
from prompt_toolkit.document import Document

from moh.supervisor.agent.attachments import attachments
from moh.supervisor.clients.interface import mentions
from moh.supervisor.clients.interface.path_index import PathIndex
from moh.supervisor.clients.interface.path_search import batch, merged, search

PATTERNS = [
    *("a", "b/", "/a", "*.o", "a/b", "a/*", "a/**", "**/b", "a/**/c.o", "**/**/c.o", "*/", "*", "?", "[^a]", "[a-b]/"),
    *("#d", "\\#d", "e\\ ", "a  ", "/", "b/*.o", "*/b/", "\\*"),
]


@pytest.fixture(autouse=True)
def own_home(place, monkeypatch):
    monkeypatch.setattr(os, "environ", place.env)


def walked(index):
    index.refresh(lambda: None)
    index.wait(30)
    return index


def test_what_is_ignored_is_what_git_ignores(place):
    for folder in ("", "a/", "a/b/", "b/", "b/a/"):
        for name in ("c.o", "#d", "e ", "*"):
            place.write(folder + name, "")
    place.write("a/a", "")
    chance = random.Random(1)
    indexes = {folder: PathIndex(str(place.project / folder)) for folder in ("", "a")}
    for _ in range(60):
        texts = {}
        for file in (".gitignore", "a/.gitignore", ".git/info/exclude", "../home/.config/git/ignore"):
            texts[file] = "\n".join(chance.choice(["", "", "!"]) + one for one in chance.sample(PATTERNS, 2))
            place.write(file, texts[file])
        for folder, index in indexes.items():
            listed = set(place.host(f"git -C ./{folder} ls-files -oz --exclude-standard").split("\0")) - {""}
            if listed or not folder:  # Started in an ignored folder, moh offers what is there.
                assert {path for path in walked(index).find("") if not path.endswith("/")} == listed, texts


def test_a_hostile_project_does_not_hold_up_the_walk(place):
    place.write(".gitignore", "*a" * 40 + "b\n" + "**/a/" * 40 + "b\n[\n[z-a]\n\\")
    deep = place.write("a/" * 30 + "a" * 200, "")
    os.mkfifo(place.project / "a/.gitignore")
    (place.project / "loop").symlink_to(".")
    index = walked(PathIndex(str(place.project)))
    assert index.find("a" * 100) == [str(deep.relative_to(place.project))]
    assert index.find("loop") == ["loop/"]
    assert index.find("\0/") == index.find("]^\\-[") == []


def test_the_best_come_first_among_many():
    best = ["main/", "x/y/Main.py", "x/mainly.py", "x/domain.py", "remains/x.py", "x/y/m_ain.py"]
    others = [batch("m/a/i/", [f"n{number}" for number in range(5000)])]
    batches = [*others, *(batch(path[: (at := path.rfind("/", 0, -1) + 1)], [path[at:]]) for path in best[::-1])]
    assert search(list(merged(batches)), "main")[:6] == best


@pytest.mark.parametrize("name", ["a b", 'a "b" c', '"a', "a\tb", "a\\", "a\\ b", "a`b`", "a.", "é\x1b", "~/a", "@a"])
def test_the_agent_reads_a_completed_path_as_that_file(place, name):
    file = place.write(name, "")
    cwd = str(place.project)
    (path,) = (path for path in walked(PathIndex(cwd)).find("") if not path.endswith("/"))
    (read,) = attachments(f"see {mentions.spelling(path)} now", {}, cwd, str(place.home))
    assert not read.path.startswith("~")
    assert file.samefile(place.project / read.path)


def test_the_mention_at_the_cursor():
    assert mentions.at_cursor(Document(r"(@a\ b.py)", 6)) == (1, 9, "a b")
    assert mentions.at_cursor(Document('@"a b" c', 4)) == (0, 6, "a ")
    assert not any(mentions.at_cursor(Document(text)) for text in ("me@host", "@a ", '@"a b"'))
    assert mentions.spelling("\udcff") is None


def test_a_lone_at_sign_offers_the_top_of_a_large_project():
    batches = [batch("", [".env", "src/"]), batch("src/", [f"{number:03}" for number in range(500)])]
    assert search(batches, "")[:3] == ["src/", ".env", "src/000"]
