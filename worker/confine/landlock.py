"""Three Landlock domains, each inside the one before.

    the broker     may change what the plan makes writable, and nothing else, whatever its checks get wrong
    the runners    may read what the plan makes readable, change no file and open no connection
    each command   may not signal or trace the runner above it

No process can trace or look into one outside its own domain. Older kernels lack some rights;
the broker answers those calls itself.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from moh.policy.access import Access
from moh.policy.fence import within
from moh.worker.confine import kernel
from moh.worker.confine.restrictions import TERMINALS, Restrictions
from moh.worker.confine.support import Support
from moh.worker.confine.view import nearest_folder
from moh.worker.protocol.plan import DEVICES

_EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_BLOCK, _REFER, _TRUNCATE, _RESOLVE_UNIX = 1 << 11, 1 << 13, 1 << 14, 1 << 16
READ = _EXECUTE | READ_FILE | READ_DIR
_ALL = (1 << 15) - 1
_FOR_FILES = _EXECUTE | WRITE_FILE | READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_TCP = 0b11
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2

REFER_ABI, SCOPE_ABI, UNIX_ABI = 2, 6, 9
_FILE_RIGHT_ABIS = {_REFER: REFER_ABI, _TRUNCATE: 3, _RESOLVE_UNIX: UNIX_ABI}


def _ruleset(abi: int, handled: int, grants: list[tuple[str, int]], network: int = 0, scopes: int = 0) -> int | None:
    if not abi:
        return None
    handled &= ~sum(right for right, since in _FILE_RIGHT_ABIS.items() if abi < since)
    ruleset = kernel.landlock_ruleset(handled, network if abi >= 4 else 0, scopes if abi >= SCOPE_ABI else 0)
    for path, rights in grants:
        with suppress(FileNotFoundError, PermissionError, NotADirectoryError):
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            mode = os.fstat(fd).st_mode
            rights &= handled if stat.S_ISDIR(mode) else handled & _FOR_FILES
            if rights and not stat.S_ISLNK(mode):
                kernel.landlock_grant(ruleset, fd, rights)
            os.close(fd)
    return ruleset


def around(path: str, hidden: list[str]) -> Iterator[str]:
    """Landlock only grants, so a folder with something hidden in it is granted entry by entry."""
    inside = [name for name in hidden if within(name, path)]
    if not inside:
        yield path
    elif path not in inside:
        with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
            for entry in os.scandir(path):
                if not entry.is_symlink():
                    yield from around(entry.path, inside)


def for_broker(restrictions: Restrictions, support: Support, undo_store: int | None) -> int | None:
    writable = [
        *restrictions.bounds.having(Access.WRITE),
        *restrictions.shared,
        *map(nearest_folder, restrictions.bounds.granted),
        *TERMINALS,
        "/proc",
    ]
    grants = [(path, READ) for path in restrictions.bounds.having(Access.READ)] + [(path, _ALL) for path in writable]
    if undo_store is not None:  # It is not in the jail's view.
        grants.append((f"/proc/self/fd/{undo_store}/.", _ALL))
    return _ruleset(support.landlock_abi, _ALL, [*grants, ("/", READ_DIR)], scopes=_SIGNALS)


def for_undo(folders: list[str]) -> int | None:
    """It leaves reading alone. Landlock's first version is of no use here, as it lets nothing move between folders."""
    abi = kernel.landlock_abi()
    return _ruleset(abi if abi >= REFER_ABI else 0, _ALL & ~READ, [(folder, _ALL) for folder in folders], _TCP)


def for_runners(restrictions: Restrictions, support: Support) -> int | None:
    hidden = restrictions.bounds.having(Access.NONE)
    grants = [(part, READ) for path in restrictions.bounds.having(Access.READ) for part in around(path, hidden)]
    grants += [(path, READ) for path in restrictions.bounds.having(Access.WRITE)]
    grants += [(path, READ_FILE | WRITE_FILE) for path in DEVICES]
    grants += restrictions.landlock_grants
    if not support.listener:  # Waived: with no broker to act for them, commands act for themselves.
        grants += [(path, _ALL) for path in (*restrictions.bounds.having(Access.WRITE), *restrictions.shared)] + [
            ("/proc", READ)
        ]
        return _ruleset(support.landlock_abi, _ALL, grants, scopes=_ABSTRACT_SOCKETS)
    return _ruleset(support.landlock_abi, _ALL | _RESOLVE_UNIX, grants, _TCP, _ABSTRACT_SOCKETS)


def for_commands(support: Support) -> int | None:
    # A domain must take away something; no one here could make a block device anyway.
    return _ruleset(support.landlock_abi, _MAKE_BLOCK | _REFER, [("/", _REFER)], scopes=_SIGNALS)


def enter(ruleset: int | None) -> None:
    if ruleset is not None:
        kernel.landlock_restrict(ruleset)
