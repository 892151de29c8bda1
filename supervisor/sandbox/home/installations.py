"""What the person installed under their home, found by the tables in tools.py, and let in for reading.

The project has a say only in which entries of an installation's folder are taken, never in which folder.
"""

import binascii
import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from fnmatch import filter as matching
from functools import cached_property
from hashlib import sha256

from moh.policy.fence import within
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.tools import INSTALLATIONS, Installation
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import ReadablePaths, names_in

_MODULE = r"(?m)^((?:[\w~-][\w.~-]*/)*[\w~-][\w.~-]*) v"


def _glob(folder: str, pattern: str) -> list[str]:
    """The paths below the folder, each with a leading slash. As in the shell, `*` skips hidden names."""
    found = [""]
    for part in filter(None, pattern.split("/")):
        if re.search(r"[*\[]", part):
            names = ((path, name) for path in found for name in matching(sorted(names_in(folder + path)), part))
            found = [f"{path}/{name}" for path, name in names if name[0] != "."]
        else:
            found = [f"{path}/{part}" for path in found if os.path.lexists(f"{folder}{path}/{part}")]
    return found


def _hash(path: str) -> str:
    """As Poetry, pipenv and hatch name the environments of a path."""
    return binascii.b2a_base64(sha256(os.fsencode(path)).digest())[:8].decode().replace("+", "-").replace("/", "_")


class Installations:
    def __init__(self, project: str, cwd: str, places: Places, reach: ReadablePaths) -> None:
        self._project, self._cwd, self._places, self._reach = project, cwd, places, reach
        self.links: dict[str, str] = {}  # By their paths in the private home.
        self.files: dict[str, str | bytes] = {}
        for installation in INSTALLATIONS:
            if os.path.isdir(folder := places.outside(installation.folder)):
                self._add(installation, folder)
        self._add_poetrys_choices()
        self._add_hooks()

    @cached_property
    def _roots(self) -> list[str]:
        """Where the project may have packages: at its top, one folder down, and on the way to the working folder."""
        roots, folder = [self._project], self._cwd
        with suppress(OSError):
            roots += sorted(entry.path for entry in os.scandir(self._project) if entry.is_dir(follow_symlinks=False))
        while within(folder, self._project) and folder not in roots:
            roots.append(folder)
            folder = os.path.dirname(folder)
        return roots

    def has(self, *marks: str) -> bool:
        return any(os.access(f"{root}/{mark}", os.F_OK) for root in self._roots for mark in marks)

    def _texts(self, *names: str) -> str:
        return "\n".join(read_text(f"{root}/{name}") for root in self._roots for name in names)

    @cached_property
    def _hashes(self) -> list[str]:
        return [_hash(path) for root in self._roots for path in (root, f"{root}/Pipfile")]

    def _filled(self, pattern: str, folder: str) -> Iterator[str]:
        """No word from the project holds a wildcard or `..`."""
        words = [""]
        if "{hash}" in pattern:
            present = "".join(_glob(folder, pattern.format(hash="*")))  # A glob for each hash would be slow.
            words = [each for each in self._hashes if each in present]
        elif "{conda}" in pattern:
            words = re.findall(r"(?m)^name:\s*[\"']?(\w[\w.-]*)", self._texts("environment.yml", "environment.yaml"))
        elif "{module}" in pattern:
            modules = ["golang.org/toolchain", *re.findall(_MODULE, self._texts("go.sum", "go.work.sum"))]
            words = [re.sub("[A-Z]", lambda upper: f"!{upper[0].lower()}", each) for each in dict.fromkeys(modules)]
        return (pattern.format(hash=word, conda=word, module=word) for word in words)

    def _add(self, installation: Installation, folder: str) -> None:
        if installation.marks and not self.has(*installation.marks):
            return
        trees = [tree for pattern in self._filled(installation.trees, folder) for tree in _glob(folder, pattern)]
        for tree in trees:
            if self._reach.add_installation(folder + tree):
                for pattern in self._filled(installation.entries, folder + tree):
                    for entry in _glob(folder + tree, pattern):
                        self.links[installation.folder + tree + entry] = folder + tree + entry

    def _add_poetrys_choices(self) -> None:
        """Poetry notes which of a project's environments `poetry env use` chose."""
        name = ".cache/pypoetry/virtualenvs/envs.toml"
        tables = re.findall(r"(?m)^\[.*\]\n(?:\w.*\n?)*", read_text(self._places.outside(name)))
        if own := [table for table in tables if any(f"-{each}" in table for each in self._hashes)]:
            self.files[name] = "\n".join(own)

    def _add_hooks(self) -> None:
        """pre-commit finds its environments in a database, which it writes to. Commands get one with this project's."""
        name, config = ".cache/pre-commit/db.db", read_text(f"{self._project}/.pre-commit-config.yaml")
        if not config or not (database := self._reach.resolve(self._places.outside(name), noting=False)):
            return
        import sqlite3  # Late: few projects need it.

        with suppress(sqlite3.Error), closing(sqlite3.connect(":memory:")) as own:
            with closing(sqlite3.connect(database, timeout=0.1)) as theirs:
                rows = theirs.execute("SELECT repo, ref, path FROM repos").fetchall()
            own.execute("CREATE TABLE repos (repo TEXT, ref TEXT, path TEXT, PRIMARY KEY (repo, ref))")
            for repo, ref, path in rows:
                # It is named `address:dependency,dependency`.
                is_used = all(part in config for part in re.split("[:,]", repo))
                is_stored = os.path.dirname(os.path.realpath(path)) == os.path.dirname(database)
                if is_used and is_stored and self._reach.add_installation(path):
                    own.execute("INSERT INTO repos VALUES (?, ?, ?)", (repo, ref, path))
                    for environment in _glob(path, "*env-*"):
                        self._reach.add_installation(path + environment)
            own.commit()
            self.files[name] = own.serialize()
