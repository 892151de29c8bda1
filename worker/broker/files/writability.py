"""access(2) with W_OK | X_OK, where no read-only mount tells a program that it cannot make files in a folder.

Xvfb asks so before it writes to a folder of the system's, and uses another after a no. No guarantee rests on this.
"""

import errno
import stat

from moh.policy.access import Access, Bounds
from moh.policy.fence import within
from moh.worker.broker.files.lookup import Lookup
from moh.worker.broker.files.shared import SharedFolders
from moh.worker.broker.syscall import Disposition, Handler, Result, Syscall, failure
from moh.worker.confine import kernel


class Writability:
    def __init__(self, bounds: Bounds, lookup: Lookup, shared: SharedFolders) -> None:
        self._bounds, self._lookup, self._shared = bounds, lookup, shared

    def handlers(self) -> dict[str, Handler]:
        return {
            "access": lambda call, path, *_: self._access(call, kernel.AT_FDCWD, path, 0),
            "faccessat": lambda call, folder, path, *_: self._access(call, folder, path, 0),
            "faccessat2": lambda call, folder, path, _mode, flags, *_: self._access(call, folder, path, flags),
        }

    def _access(self, call: Syscall, folder: int, address: int, flags: int) -> Result:
        follow = not flags & kernel.AT_SYMLINK_NOFOLLOW
        with self._lookup.named(call, folder, call.text(address), flags, follow=follow) as target:
            if target.kind in (stat.S_IFREG, stat.S_IFDIR) and not target.nameless and self._is_closed(target.path):
                raise failure(errno.EROFS)
        return Disposition.CONTINUE

    def _is_closed(self, path: str) -> bool:
        if (
            within(path, "/proc")
            or self._shared.holds(path)
            or any(within(each, path) for each in self._bounds.granted)
        ):
            return False
        return self._bounds.access(path) is not Access.WRITE
