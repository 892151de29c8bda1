"""The messages to and from the workers that undo and diff."""

from msgspec import Struct

from moh.worker.protocol.control import Listed
from moh.worker.protocol.frames import Message

SPARE_COPY = "spare"  # The folder, in the undo store, of a copy that no turn needs.
REVERSAL_REPORT = "report.json"  # The file that holds a TurnReversed, in the undo store.
NOT_SHOWN = b"# Not shown: "  # Begins each line, ahead of a patch, that names a change which the patch lacks.


class Reverse(Message, frozen=True):
    """Takes back the last turn that changed something, or with `redo` the last undo."""

    store: str
    project: str
    identity: str
    redo: bool
    conversation: str | None  # Only this one's turns count.
    since: int | None  # Also takes back that conversation's earlier turns, down to this time in nanoseconds.


class TurnReversed(Struct, frozen=True):
    id: str
    batch: int  # The same for all that one order took back.
    redo: bool
    files: list[Listed]
    more: int
    left: list[tuple[str, str]]  # Each path that was not taken back, and why.


class Reversed(Message, frozen=True):
    turns: list[TurnReversed]


class WorkTree(Struct, frozen=True):
    """git's working tree that holds the project. With none, the project's folder stands in for it."""

    top: str
    git_dir: str
    hash: str  # The algorithm that names git's objects.
    excludes: str  # The patterns that it ignores besides those of `.gitignore` files.


class Diff(Message, frozen=True):
    """Writes what a conversation changed to the descriptor that comes with this."""

    store: str
    project: str
    identity: str
    tree: WorkTree
    conversation: str
    last_turn: bool
    stat: bool  # A line for each file, in place of a patch.


class Diffed(Message, frozen=True):
    pass
