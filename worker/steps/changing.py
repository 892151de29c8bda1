"""The write and edit steps.

Paths arrive resolved by the gate, and no link on the way is followed, so what was judged is what is changed.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from moh.worker.protocol.steps import ABSENT, UNREADABLE, Changed, ChangeFile, Preview, Stale
from moh.worker.steps.diffs import unified_diff
from moh.worker.steps.edits import MAX_CHANGED, edited
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.reading import version_of
from moh.worker.steps.replacing import Overtaken, open_locked, replace_file, status_behind, status_of

_ATTEMPTS = 100


class _Old(Struct, frozen=True):
    """A file before its change."""

    status: os.stat_result | None
    version: str
    content: bytes | OSError  # Or why there is none.


def change(request: ChangeFile) -> Changed | Preview | Stale:
    path, edit = request.path, request.change
    if isinstance(edit, str) and not request.preview:
        return write(path, edit.encode(), request.previewed_version, request.model_version)

    places = 0

    def changed(old: _Old) -> bytes:
        nonlocal places
        if isinstance(edit, str):
            return edit.encode()
        if isinstance(old.content, OSError):
            raise old.content
        content, places = edited(old.content, edit)
        return content

    if not request.preview:
        reply = _update(path, request.previewed_version, changed, _locked)
        return replace(reply, places=places) if isinstance(reply, Changed) else reply
    with _locked(path) as old:
        before = old.content if isinstance(old.content, bytes) else b""
        return Preview(unified_diff(before, changed(old), path), old.version)


def write(path: str, content: bytes, previewed_version: str | None, model_version: str | None) -> Changed | Stale:
    def unless_lossy(old: _Old) -> bytes | None:
        if model_version and old.version == UNREADABLE:
            raise StepFailure("the file exists, but moh may not read it. It is replaced only if the person is asked")
        harmless = old.version in (ABSENT, model_version) or old.content in (b"", content)
        return content if model_version is None or harmless else None

    # With neither version, the person agreed to lose whatever is there, and moh may not be allowed to read it.
    return _update(path, previewed_version, unless_lossy, _locked if previewed_version or model_version else _unread)


def _update(
    path: str,
    previewed_version: str | None,
    make: Callable[[_Old], bytes | None],
    look: Callable[[str], AbstractContextManager[_Old]],
) -> Changed | Stale:
    """`make` gives the new content, or None to leave the file. It is asked again if another writer came between."""
    for _ in range(_ATTEMPTS):
        if previewed_version and (status := status_of(path)) and not stat.S_ISREG(status.st_mode):
            return Stale()  # It was a plain file when its diff was made.
        with suppress(Overtaken), look(path) as old:
            if previewed_version not in (None, old.version) or (new := make(old)) is None:
                return Stale()
            replace_file(path, new, old.status)
            return Changed(old.version, version_of(new))
    raise StepFailure("another program keeps changing the file, so it was left as it is")


@contextmanager
def _locked(path: str) -> Iterator[_Old]:
    """No other moh changes the file meanwhile."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_locked(path))
        except FileNotFoundError as error:
            old = _Old(None, ABSENT, error)
        except PermissionError as error:
            old = _Old(status_of(path), UNREADABLE, error)
        else:
            if (status := status_behind(file, path)).st_size > MAX_CHANGED:
                raise StepFailure(f"the file is over {MAX_CHANGED >> 20} MB. Use a command")
            content = file.read()
            old = _Old(status, version_of(content), content)
        yield old


@contextmanager
def _unread(path: str) -> Iterator[_Old]:
    yield _Old(status_of(path), UNREADABLE, PermissionError())
