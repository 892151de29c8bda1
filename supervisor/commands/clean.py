"""`moh clean`: show what moh keeps for each project, and remove what it can do without. It reads no settings."""

import os
import sys
import termios
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable

from moh.supervisor.clean.inventory import Kept, KeptKind, inventory
from moh.supervisor.clean.removal import remove
from moh.supervisor.clean.trees import disk_use
from moh.supervisor.days import in_the_last, start_of
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.project_lock import starts_held_back
from moh.supervisor.settings.folders import folders
from moh.supervisor.terminal import one_line, tell
from moh.supervisor.usage.table import table

_LOSSES = {
    KeptKind.HOME: "private homes, with the caches and tools that commands put there",
    KeptKind.AGENTS: "wrapped agents' homes, with their histories and the logins done inside",
    KeptKind.SERVERS: "MCP servers' homes, with all that they stored there, logins too",
    KeptKind.UNDO: "undo data: `moh undo` and `moh diff` will not reach earlier changes",
    KeptKind.CONVERSATIONS: "conversations and typed prompts: gone from --resume, `moh audit` and `moh usage`",
    KeptKind.OTHER: "small indexes, and what killed runs left",
}


def main(args: Namespace) -> int:
    try:
        return _clean(args)
    except OSError as error:
        if error.filename is None:  # As when stdout is closed or full.
            raise
        raise Failure(
            f"cannot read {error.filename}: {error.strerror}. Mend that, and run `moh clean` again."
        ) from None


def _clean(args: Namespace) -> int:
    own = folders()
    with starts_held_back(own.state):
        everything = inventory(own)
    if not everything:
        print("moh keeps nothing that could be removed.")
        return 0
    sizes = {kept: disk_use(kept.path) for kept in everything}
    chosen = {kept: size for kept, size in sizes.items() if _is_chosen(kept, args)}
    print(*_table(sizes, chosen), "", *_plan(sizes, chosen, args), sep="\n", flush=True)
    if not chosen or not (args.yes or _confirmed(args)):
        return 0

    print("Removing...", flush=True)
    outcomes = dict(remove(own, chosen))
    problems = list(filter(None, outcomes.values()))
    for problem in problems:
        tell(f"moh: {one_line(problem)}")
    print(f"Removed {_size(chosen[kept] for kept, problem in outcomes.items() if not problem)}.")
    if len(outcomes) < len(chosen):
        print("What was used in the meantime stays.")
    return 1 if problems else 0


def _is_chosen(kept: Kept, args: Namespace) -> bool:
    is_recent = (since := start_of(args.days)) is not None and kept.used > since
    return not (kept.in_use or is_recent) and (args.conversations or kept.kind is not KeptKind.CONVERSATIONS)


def _size(sizes: Iterable[int]) -> str:
    total = sum(sizes)
    for unit, shift in (("GB", 30), ("MB", 20)):
        if total >> shift:
            return f"{total / (1 << shift):.1f} {unit}"
    return f"{total >> 10} KB"


def _table(sizes: dict[Kept, int], chosen: dict[Kept, int]) -> list[str]:
    """The largest project comes last, next to the question."""
    by_project = defaultdict[str | None, list[Kept]](list)
    for kept in sizes:
        by_project[kept.project].append(kept)
    kinds = [kind for kind in KeptKind if any(kept.kind is kind for kept in sizes)]

    def cell(these: list[Kept]) -> str:
        return _size(map(sizes.__getitem__, these)) if these else "-"

    rows = [["project", "last use", "", *kinds, "to remove"]]
    for project, its in sorted(by_project.items(), key=lambda pair: sum(sizes[kept] for kept in pair[1])):
        name = "(left by killed runs)" if project is None else project or "(unknown projects)"
        used = max(kept.used for kept in its)
        is_gone = project and not os.path.isdir(project)
        state = "in use" if any(kept.in_use for kept in its) else "gone" if is_gone else ""
        cells = [cell([kept for kept in its if kept.kind is kind]) for kind in kinds]
        rows.append([name, _day(used), state, *cells, cell([kept for kept in its if kept in chosen])])
    return table(rows, text_columns=3)


def _day(moment: float) -> str:
    try:
        return time.strftime("%Y-%m-%d", time.localtime(moment)) if moment else "-"
    except (OverflowError, OSError):  # A command can give its home any time.
        return "-"


def _plan(sizes: dict[Kept, int], chosen: dict[Kept, int], args: Namespace) -> list[str]:
    rows = [
        f"  {_size(of_kind):>9}  {loss}"
        for kind, loss in _LOSSES.items()
        if (of_kind := [size for kept, size in chosen.items() if kept.kind is kind])
    ]
    lines = ["To remove:", *rows] if rows else ["There is nothing to remove."]
    if args.days:
        lines.append(f"What was used{in_the_last(args.days)} stays.")
    if any(kept.in_use for kept in sizes):
        lines.append("What a running moh uses stays.")
    if not args.conversations and any(kept.kind is KeptKind.CONVERSATIONS for kept in sizes):
        lines.append("Conversations stay, unless you add --conversations.")
    return [*lines, "Consent, remembered denies and saved rules always stay."] if rows else lines


def _confirmed(args: Namespace) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        flags = f"{f' --days {args.days}' if args.days else ''}{' --conversations' if args.conversations else ''}"
        print(f"Nothing was removed, as there is no terminal to ask on. To remove it: moh clean{flags} --yes")
        return False
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question does not answer it.
    print("Remove? [y/N] ", end="", flush=True)
    if sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes"):
        return True
    print("Nothing was removed.")
    return False
