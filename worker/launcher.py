"""Starting a worker: a fresh interpreter that inherits no variable, no terminal and no descriptor but its socket."""

import os
import sys
from _socket import socketpair  # `socket` itself takes milliseconds to import, and this runs before all else.
from _thread import start_new_thread

CONTROL_FD = 3
PROGRAM = "from moh.worker.main import main; main()"
DIFF_PROGRAM = "from moh.worker.diff.main import main; main()"
UNDO_PROGRAM = "from moh.worker.undo.main import main; main()"


def import_paths() -> list[str]:
    """Where moh and its libraries are. The worker gets these in place of any search of its own."""
    return [path for path in sys.path if os.path.isabs(path) and os.path.exists(path)]


class WorkerProcess:
    def __init__(self, entry: str | None = None) -> None:
        ours, theirs = socketpair()
        self.control = ours.detach()
        self.errors = os.memfd_create("worker-errors")  # Read if the worker dies.
        program = f"import sys; sys.path[:] = {import_paths()!r}; {entry or PROGRAM}"
        # Kept so that an interpreter which needs it to find its own library can start. bin/moh has vetted it.
        env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        actions = [
            (os.POSIX_SPAWN_DUP2, self.errors, 2),
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), CONTROL_FD),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
            (os.POSIX_SPAWN_DUP2, 0, 1),
        ]
        argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", program]
        self.pid = os.posix_spawn(sys.executable, argv, env, file_actions=actions, setsid=True)
        theirs.close()

    def last_error(self) -> str:
        return os.pread(self.errors, 1 << 16, 0).decode(errors="replace").strip().rpartition("\n")[2]

    def reap(self) -> None:
        """Collects its exit status whenever it ends. `moh acp` outlives many workers."""
        start_new_thread(os.waitpid, (self.pid, 0))

    def kill(self) -> None:
        """For a worker that has started no other process."""
        os.kill(self.pid, 9)
        os.waitpid(self.pid, 0)
        os.close(self.errors)
