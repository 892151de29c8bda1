"""The private home's folder: one for each project, kept between conversations, and what moh keeps up to date in it.

Commands can leave anything in it, so nothing here reads a file in it or changes anything through a link in it.
"""

import ast
import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import Struct

from moh.supervisor.conversations.layout import key_of
from moh.supervisor.settings.folders import private_folder
from moh.supervisor.settings.identity import birth_time, identity

_ASIDE = ".before-moh"  # Added to the name of what a command had left where a link must go.


class Contents(Struct, frozen=True):
    """What moh puts in the home, by its path there."""

    files: Mapping[str, str | bytes] = {}  # Written again only if they change or are gone, so commands' edits last.
    links: Mapping[str, str] = {}  # What a command has put in the place of one is set aside.
    spare_links: Mapping[str, str] = {}  # Made only where there is nothing.


def home_of(project: str, cache: str) -> str:
    """A home is named for the folder itself, so a new project at an old path inherits nothing."""
    own, by_path = (f"{cache}/homes/{key_of(key)}" for key in (identity(project), project))
    # moh 0.1.0 named homes for the path. Such a home is linked to, not moved, as caches hold absolute paths.
    # Only one project gets it, and only one that is older than the home.
    if (home_born := birth_time(by_path)) and (born := birth_time(project)) and born <= home_born:
        with suppress(OSError):
            os.symlink(os.path.basename(own), f"{by_path}.owner")
        with suppress(OSError):
            if os.readlink(f"{by_path}.owner") == os.path.basename(own):
                os.symlink(os.path.basename(by_path), own)
    return os.path.realpath(own)


@contextmanager
def folder_of(home: str, name: str, *, making: bool) -> Iterator[tuple[int, str]]:
    """The folder that holds `name`, reached through no link, and the last part of the name."""
    *folders, last = name.split("/")
    fd = os.open(home, os.O_PATH)
    try:
        for folder in folders:
            if making:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=fd)
            fd, above = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(above)
        yield fd, last
    finally:
        os.close(fd)


def _target(path: str, folder: int | None = None) -> str | None:
    try:
        return os.readlink(path, dir_fd=folder)
    except OSError:
        return None


def _write(home: str, name: str, content: str | bytes) -> None:
    """The file is made beside the home and renamed in, so that a link in its place leads nowhere."""
    with open(f"{home}.draft", "wb") as draft:
        draft.write(content if isinstance(content, bytes) else content.encode(errors="surrogateescape"))
    with suppress(OSError), folder_of(home, name, making=True) as (folder, last):
        os.rename(draft.name, last, dst_dir_fd=folder)


def _link(home: str, name: str, target: str, *, displacing: bool) -> None:
    with suppress(OSError), folder_of(home, name, making=True) as (folder, last):
        if displacing:
            with suppress(FileNotFoundError):
                _set_aside(folder, last)
        os.symlink(target, last, dir_fd=folder)


def _set_aside(folder: int, name: str) -> None:
    is_taken = os.access(name + _ASIDE, os.F_OK, dir_fd=folder, follow_symlinks=False)
    aside = f"{name}{_ASIDE}.{os.urandom(4).hex()}" if is_taken else name + _ASIDE
    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)


def _remove(home: str, name: str, target: str | None) -> None:
    """Removes a file, or the link to `target`, and brings back what was set aside for it."""
    with suppress(OSError), folder_of(home, name, making=False) as (folder, last):
        if _target(last, folder) == target:
            os.unlink(last, dir_fd=folder)
            os.rename(last + _ASIDE, last, src_dir_fd=folder, dst_dir_fd=folder)


def _recorded(text: str) -> Contents:
    try:
        return Contents(*ast.literal_eval(text))
    except (SyntaxError, ValueError, TypeError):
        return Contents()


def update(home: str, wanted: Contents) -> None:
    """A record beside the home says what was put there last time, so that it can be taken away again."""
    private_folder(home)
    with open(f"{home}.seeds", "a+", encoding="utf-8") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        old_text, text = record.read(), repr((wanted.files, wanted.links, wanted.spare_links))
        old = wanted if old_text == text else _recorded(old_text)
        links = {**wanted.links, **wanted.spare_links}
        for name, target in {**old.links, **old.spare_links}.items():
            if links.get(name) != target:
                _remove(home, name, target)
        for name, content in old.files.items():
            if content and name not in wanted.files:  # All that is in one that began empty is a command's.
                _remove(home, name, None)
        for name, content in wanted.files.items():
            if old.files.get(name) != content or not os.path.lexists(f"{home}/{name}"):
                _write(home, name, content)
        for name, target in wanted.links.items():
            if _target(f"{home}/{name}") != target:
                _link(home, name, target, displacing=True)
        for name, target in wanted.spare_links.items():
            if not os.access(f"{home}/{name}", os.F_OK, follow_symlinks=False):
                _link(home, name, target, displacing=False)
        if old_text != text:
            record.truncate(0)
            record.write(text)
