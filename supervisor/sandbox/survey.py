"""Finding the project's files that have a secret name, and its repositories, at any depth, before each step.

A folder is listed again only if its inode or ctime has changed, and no command can set those. In a large project the
listings are kept between runs, and from the second step on the kernel says which folders to look at. The first search
runs ahead, on a thread, while the person types or the model thinks.
"""

import os
import threading
import time
from contextlib import suppress

import msgspec
from msgspec import Struct, msgpack

from moh.policy import secret_files
from moh.supervisor.sandbox.inotify import FolderWatch

CONFIG = "/config"  # Of a repository. No secret file has this name.
_LARGE = 200  # Folders.
_SECOND, _TICK = 1_000_000_000, 20_000_000  # Nanoseconds.

_AHEAD_SECONDS = 0.25  # By then moh has started, and a step that needs no model has made its own search.

Stamp = tuple[int, int]


class _Listing(Struct, frozen=True, array_like=True, gc=False):
    stamp: Stamp | None
    folders: tuple[bytes, ...] = ()
    files: tuple[bytes, ...] = ()  # Those with a secret name, and git's config.
    is_closed: bool = False  # It cannot be listed, but a command could change that.


class _Cache(Struct, frozen=True):
    project: bytes
    edition: str
    listings: dict[bytes, _Listing]


def stamp(path: str | bytes) -> Stamp | None:
    """It differs after any change. None if the last change is so recent that the next could get the same time."""
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    precision = _TICK if status.st_ctime_ns % _SECOND else 2 * _SECOND
    return (status.st_ino, status.st_ctime_ns) if abs(time.time_ns() - status.st_ctime_ns) > precision else None


def _list(folder: bytes) -> _Listing:
    before, folders, files = stamp(folder), [], []
    try:
        for entry in os.scandir(os.fsdecode(folder)):
            if entry.is_dir(follow_symlinks=False):
                if secret_files.is_searched(entry.name):
                    folders.append(os.fsencode(entry.path))
                elif entry.name == ".git":
                    files.append(os.fsencode(entry.path + CONFIG))
            elif secret_files.has_secret_name(entry.name):
                files.append(os.fsencode(entry.path))
    except (FileNotFoundError, NotADirectoryError):
        return _Listing(None)
    except OSError:
        return _Listing(None, is_closed=not _is_anothers(folder))
    return _Listing(before, tuple(folders), tuple(files))


def _is_anothers(folder: bytes) -> bool:
    """As the data folder of a database in a container. Commands can neither enter it nor change its mode."""
    with suppress(OSError):
        return os.lstat(folder).st_uid != os.geteuid() and not os.access(folder, os.X_OK)
    return False


def at_the_top(project: str) -> list[str]:
    return [path for path in map(os.fsdecode, _list(os.fsencode(project)).files) if not path.endswith(CONFIG)]


class Survey:
    def __init__(self, project: str, cache: str) -> None:
        self._project, self._cache = os.fsencode(project), cache
        self._listings: dict[bytes, _Listing] = {}
        self._watch: FolderWatch | None = None
        self._can_watch = True
        self.files: list[str] = []
        self.closed_folders: list[str] = []
        self._ahead: threading.Timer | None = None
        self._is_closed = False

    def start(self) -> None:
        """Searches ahead, so that the first `update` has little left to do."""
        self._ahead = threading.Timer(_AHEAD_SECONDS, self._search_ahead)
        self._ahead.daemon = True
        self._ahead.start()

    def _search_ahead(self) -> None:
        self._update()
        self._update()  # The second begins to watch.

    def _end_search_ahead(self) -> None:
        if self._ahead:
            self._ahead.cancel()
            self._ahead.join()

    def update(self) -> None:
        """Brings `files` and `closed_folders` up to date."""
        self._end_search_ahead()
        self._update()

    def _update(self) -> None:
        if not self._listings:
            self._listings = cached = self._load()
            self._walk()
            if len(self._listings) > _LARGE and self._listings != cached:
                self._save()
        elif self._watch is None:
            self._walk(start_watching=self._can_watch and len(self._listings) > _LARGE)
        elif (changed := self._watch.changed()) is None or not self._relist(changed):
            self._walk()

    def _relist(self, folders: set[bytes]) -> bool:
        """Whether that was enough, as no folder has come, gone or changed its mode."""
        for folder in folders & self._listings.keys():
            old, new = self._listings[folder], _list(folder)
            below = (self._listings[each] for each in new.folders)
            is_same = (old.folders, old.files, old.is_closed) == (new.folders, new.files, new.is_closed)
            if not is_same or any(map(_is_outdated, new.folders, below)):
                return False
        return True

    def _walk(self, *, start_watching: bool = False) -> None:
        known, listings, pending = self._listings, {}, [self._project]
        if start_watching:
            with suppress(OSError):
                self._can_watch, self._watch = False, FolderWatch()
        while pending:
            if self._is_closed and threading.current_thread() is self._ahead:
                return
            listing = known.get(folder := pending.pop())
            if start_watching:
                self._add_watch(folder)
            if listing is None or _is_outdated(folder, listing):
                self._add_watch(folder)  # First, so that no change falls between the two.
                listing = _list(folder)
            listings[folder] = listing
            pending += listing.folders
        self._listings = listings
        self.files = [os.fsdecode(file) for listing in listings.values() for file in listing.files]
        self.closed_folders = [os.fsdecode(folder) for folder, listing in listings.items() if listing.is_closed]

    def _add_watch(self, folder: bytes) -> None:
        try:
            if self._watch:
                self._watch.add(folder)
        except OSError:  # At the limit, each step looks at every folder.
            self._stop_watching()

    def _load(self) -> dict[bytes, _Listing]:
        with suppress(OSError, msgspec.DecodeError), open(self._cache, "rb") as file:
            cache = msgpack.decode(file.read(), type=_Cache)
            if (cache.project, cache.edition) == (self._project, secret_files.EDITION):
                return cache.listings
        return {}

    def _save(self) -> None:
        draft = f"{self._cache}.{os.getpid()}"
        with suppress(OSError):  # The next run is only slower.
            os.makedirs(os.path.dirname(draft), 0o700, exist_ok=True)
            with open(draft, "wb") as file:
                file.write(msgpack.encode(_Cache(self._project, secret_files.EDITION, self._listings)))
            os.replace(draft, self._cache)

    def close(self) -> None:
        self._is_closed = True
        self._end_search_ahead()
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None


def _is_outdated(folder: bytes, listing: _Listing) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return True
    return listing.stamp != (status.st_ino, status.st_ctime_ns)
