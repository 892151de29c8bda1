"""Where logs are kept.

    STATE/conversations/PROJECT/ID.jsonl            the person said something
    STATE/conversations/PROJECT/commands/ID.jsonl   nothing was said, as in `moh exec`

PROJECT is a hash of the project's path, a dash, and a hash of its folder's identity. A project has the logs that match
either: its own under an earlier name, and those of an earlier checkout at its path. moh 0.1.0 wrote only the first.

A log starts in `commands` and moves up with its first message, so listing never opens the others.
"""

import os
from contextlib import suppress
from glob import escape, glob
from hashlib import sha256

from moh.supervisor.settings.identity import identity

SUFFIX = ".jsonl"
COMMANDS = "commands"
HISTORY = "history"
KEY_LENGTH = 16


def all_logs(state: str) -> str:
    return os.path.join(state, "conversations")


def project_logs(state: str, project: str) -> str:
    """Where the project's new logs go."""
    return os.path.join(all_logs(state), "-".join(project_keys(project)))


def log_folders(state: str, project: str | None) -> list[str]:
    """Those that hold this project's logs, or any project's."""
    folders = glob(f"{escape(all_logs(state))}/*")
    if project is None:
        return folders
    own = set(project_keys(project))
    return [folder for folder in folders if own.intersection(os.path.basename(folder).split("-"))]


def history_file(state: str, project: str) -> str:
    """Where the prompts that were typed in this project are kept."""
    files = (f"{folder}/{HISTORY}" for folder in sorted(log_folders(state, project)))
    return next(filter(os.path.exists, files), f"{project_logs(state, project)}/{HISTORY}")


def cleaned_mark(state: str) -> str:
    """An empty file, whose time is when `moh clean` last removed conversations."""
    return os.path.join(state, "conversations-cleaned")


def project_keys(project: str) -> list[str]:
    """The hashes of its path and of its folder's identity. Its home and its undo store are named by them too."""
    keys = [project]
    with suppress(OSError):  # A folder that is gone has only its path.
        keys.append(identity(project))
    return list(map(key_of, keys))


def key_of(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:KEY_LENGTH]


def id_of(path: str) -> str:
    return os.path.basename(path).removesuffix(SUFFIX)


def listed(path: str) -> str:
    """Where the log belongs once something was said in it."""
    folder, name = os.path.split(path)
    return os.path.join(folder.removesuffix(os.sep + COMMANDS), name)
