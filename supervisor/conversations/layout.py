"""Where logs are kept.

    STATE/conversations/PROJECT/ID.jsonl            the person said something
    STATE/conversations/PROJECT/commands/ID.jsonl   nothing was said, as in `moh exec`

A log starts in `commands` and moves up with its first message, so listing never opens the others.
"""

import os
from hashlib import sha256

SUFFIX = ".jsonl"
COMMANDS = "commands"


def all_logs(state: str) -> str:
    return os.path.join(state, "conversations")


def project_logs(state: str, project: str) -> str:
    return os.path.join(all_logs(state), sha256(os.fsencode(project)).hexdigest()[:16])


def id_of(path: str) -> str:
    return os.path.basename(path).removesuffix(SUFFIX)


def listed(path: str) -> str:
    """Where the log belongs once something was said in it."""
    folder, name = os.path.split(path)
    return os.path.join(folder.removesuffix(os.sep + COMMANDS), name)
