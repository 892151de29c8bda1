"""Questions a force-push or a recursive delete: `python3 -m moh_extension.destructive`.

It reads the command's words, so it catches slips. It does not see what a script does.
"""

from __future__ import annotations

import re

from . import Action, Objection, ask, serve

# The words that name the command, a word after them that makes it destructive, and what to say.
DANGERS = (
    (
        ("git", "push"),
        r"-[a-z]*f[a-z]*|--force(?:-with-lease.*)?|--mirror|\+.+",
        "a force-push can drop others' commits",
    ),
    (("git", "clean"), r"-[a-zA-Z]*f[a-zA-Z]*|--force", "git clean deletes untracked files for good"),
    (("rm",), r"-[a-zA-Z]*[rR][a-zA-Z]*|--r[a-z]*", "this deletes folders with all that is in them"),
    (("find",), r"-delete", "this deletes all that it finds"),
)


def judge(action: Action) -> Objection | None:
    # Without its quotes, the text of `sh -c '...'` is read too.
    text = re.sub(r"\\\n|[\\'\"]", "", action.command)
    for command in re.split(r"[;&|()`\n]", text):
        for names, flag, reason in DANGERS:
            words = iter(command.split())
            named = all(any(word.rpartition("/")[2] == name for word in words) for name in names)
            if named and any(re.fullmatch(flag, word) for word in words):
                return ask(reason)
    return None


if __name__ == "__main__":
    serve(judge)
