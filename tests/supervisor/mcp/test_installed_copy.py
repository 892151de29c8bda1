"""What a second installation changes in a server's home, and what it leaves."""

import sqlite3
from contextlib import closing

import pytest

from moh.supervisor.sandbox.mcp.installed import copy_installed


def put(folder, name, text):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("name", "beside", "is_renewed"),
    [
        (".npm/_npx/1/package.json", None, True),
        ("moved/_npx/1/package.json", None, True),
        ("moved/_cacache/index-v5/1", None, True),
        ("moved/simple-v1/small.rkyv", "moved/CACHEDIR.TAG", True),
        (".cache/deno/npm/index.test/small/registry.json", None, True),
        (".npm/_npx/1/node_modules/@scope/link", None, True),
        (".cache/server/notes", None, False),
        (".npm/_npx/1/node_modules/small/data/notes", ".npm/_npx/1/node_modules/small/package.json", False),
        (".cache/uv/archive-v0/1/lib/small/notes", None, False),
    ],
)
def test_only_what_a_package_manager_keeps_is_renewed(tmp_path, name, beside, is_renewed):
    source, home = tmp_path / "source", tmp_path / "home"
    for each in filter(None, (name, beside)):
        put(source, each, "first")
    copy_installed(str(source), str(home))
    put(home, name, "the server's")
    put(source, name, "second")
    copy_installed(str(source), str(home))
    assert (home / name).read_text() == ("second" if is_renewed else "the server's")


@pytest.mark.parametrize("has_run", [True, False])
def test_a_database_gets_only_its_own_log(tmp_path, has_run):
    """The jail that installs is ended with the database open, so its log is left there."""

    def opened(folder, *notes):
        folder.mkdir(exist_ok=True)
        database = sqlite3.connect(folder / "db", isolation_level=None)
        database.executescript("pragma journal_mode=wal; create table if not exists notes(text)")
        database.executemany("insert into notes values (?)", [(note,) for note in notes])
        return closing(database)

    source, home = tmp_path / "source", tmp_path / "home"
    if has_run:
        with opened(home, "stored"):
            pass
    with opened(source, "installed"):
        copy_installed(str(source), str(home))
    with opened(home) as database:
        assert database.execute("select * from notes").fetchall() == [("stored" if has_run else "installed",)]
