"""Which changes a patch leaves out, because it would show what a secret file holds.

Commands may overwrite or remove such a file unread, by any of its names. What they alone wrote is no secret.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from moh.policy.gitindex import Index
from moh.policy.secret_files import has_secret_name, holds_secret, is_searched, may_be_secret
from moh.worker.diff.net import Pair, Side
from moh.worker.process.trees import tree

_MAX_LINKS = 40  # The kernel follows no more.


class SecretContents:
    def __init__(self, project: str, top: str, first_index: Index, pairs: list[Pair]) -> None:
        """`first_index` is git's before the turns, and `pairs` are all that they changed."""
        self._project, self._top, self._index = project, top, first_index
        self._old = {old.path: old for old, _ in pairs if old}

    def would_show(self, pair: Pair) -> bool:
        old, new = pair
        return bool((old and self._holds_one(old)) or (new and new.body.is_mixed and self._holds_one(new)))

    def _holds_one(self, side: Side) -> bool:
        if not stat.S_ISREG(side.mode) or self._is_tracked(side.path):
            return False
        names = [*self._links.get(side.path, ()), *self._links.get(side.body.inode, ())]
        if may_be_secret(side.path, self._project):
            names.append(side.path)
        return any(holds_secret(os.path.basename(name), side.body.read() or b"") for name in names)

    def _is_tracked(self, path: str) -> bool:
        return self._index.has_name(os.fsencode(os.path.relpath(path, self._top)))

    @cached_property
    def _links(self) -> dict[str | int, list[str]]:
        """The secret names, by the path that each led to and by the inode that it shared."""
        links = defaultdict[str | int, list[str]](list)
        for name in {*self._present_names(), *(path for path in self._old if may_be_secret(path, self._project))}:
            for target in {self._target_before(name), os.path.realpath(name)}:
                links[target].append(name)
                if not self._is_tracked(target) and (inode := self._inode_before(target)):
                    links[inode].append(name)
        return links

    def _present_names(self) -> Iterator[str]:
        inside = tree(
            self._project, skip_unreadable=True, leave_out=lambda path: not is_searched(os.path.basename(path))
        )
        return (entry.path for entry in inside if has_secret_name(entry.name))

    def _inode_before(self, path: str) -> int:
        if path in self._old:
            return self._old[path].body.inode
        return os.lstat(path).st_ino if os.path.lexists(path) else 0

    def _target_before(self, path: str) -> str:
        """As `realpath`, with the links that the turns found."""
        reached, names, links_left = "/", path.split("/"), _MAX_LINKS
        while names and links_left:
            step = os.path.normpath(os.path.join(reached, names.pop(0)))
            if text := self._link_before(step):
                reached, names, links_left = "/" if text[0] == "/" else reached, text.split("/") + names, links_left - 1
            else:
                reached = step
        return reached

    def _link_before(self, path: str) -> str:
        if old := self._old.get(path):
            return os.fsdecode(old.body.read() or b"") if stat.S_ISLNK(old.mode) else ""
        return os.readlink(path) if os.path.islink(path) else ""
