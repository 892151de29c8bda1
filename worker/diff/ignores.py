"""Which files git ignores."""

import os
from collections.abc import Callable, Collection

from moh.policy.ignores import Rules


class Ignores:
    def __init__(self, top: str, excludes: str, tracked: Collection[bytes], read: Callable[[str], bytes]) -> None:
        """`excludes` are the user's and the repository's own patterns. `tracked` are the names in the index."""
        self._top, self._tracked, self._read = top.rstrip("/"), tracked, read
        self._rules = {self._top: self._with_own(Rules().plus(excludes), self._top)}  # By folder.

    def ignored_as(self, path: str) -> str | None:
        """The ignored folder that holds the file, with a slash at its end, or else the file if it is ignored."""
        relative = path[len(self._top) + 1 :]
        if os.fsencode(relative) in self._tracked:
            return None
        *names, file = relative.split("/")
        folder = self._top
        for name in names:
            above, folder = self._rules[folder], f"{folder}/{name}"
            if above.ignores_folder(name):
                return f"{folder}/"
            if folder not in self._rules:
                self._rules[folder] = self._with_own(above.inside(name), folder)
        return path if self._rules[folder].ignores_file(file) else None

    def _with_own(self, rules: Rules, folder: str) -> Rules:
        return rules.plus(self._read(f"{folder}/.gitignore").decode("utf-8-sig", "surrogateescape"))
