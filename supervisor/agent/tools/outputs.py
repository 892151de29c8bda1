"""Cutting a command's long output for the model, and keeping it whole in a scratch file.

Commands can put anything in that folder. So no link is followed, and only a file that is made here is written to.
"""

import os
from collections import deque
from contextlib import suppress

from moh.supervisor.conversations.truncation import KEPT, MAX_WHOLE
from moh.supervisor.sandbox.command import RunningCommand

_SHARE_OF_SCRATCH = 16  # Saved outputs count toward the limit on scratch space, and take a sixteenth at most.


class Outputs:
    def __init__(self) -> None:
        self._saved: deque[tuple[str, int]] = deque()  # Names and sizes, oldest first.

    def take(self, command: RunningCommand) -> str:
        """What the command has printed since the last call, with keys hidden."""
        whole = command.output().encode()
        if len(whole) <= 2 * KEPT:
            return whole.decode()
        plan, is_whole = command.plan, len(whole) <= MAX_WHOLE + KEPT
        try:
            name = self._save(whole, plan.fence.private_tmp, (plan.limits.scratch_mb << 20) // _SHARE_OF_SCRATCH)
            kept = "All of it is" if is_whole else f"Its first {MAX_WHOLE >> 20} MB and its end are"
            where = f"{kept} in $TMPDIR/{name}; the gap starts at line {whole.count(10, 0, KEPT) + 1}."
        except OSError as error:
            where = f"It could not be saved: {error.strerror or error}."
        dropped = f"{len(whole) - 2 * KEPT:,} bytes" if is_whole else f"over {MAX_WHOLE >> 20} MB"
        head, tail = (end.decode(errors="ignore") for end in (whole[:KEPT], whole[-KEPT:]))
        return f"{head}\n[... {dropped} of output dropped ...]\n[{where}]\n{tail}"

    def _save(self, content: bytes, scratch: str, room: int) -> str:
        if len(content) > room:
            raise OSError("sandbox.limits.scratchMb leaves no room for it")
        folder = os.open(scratch, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            while sum(size for _, size in self._saved) + len(content) > room:
                with suppress(OSError):  # A command may have removed it.
                    os.unlink(self._saved.popleft()[0], dir_fd=folder)
            name = f"output-{os.urandom(4).hex()}.txt"
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                self._saved.append((name, len(content)))
                file.write(content)
            return name
        finally:
            os.close(folder)
