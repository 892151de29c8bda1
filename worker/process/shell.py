"""Running shell text. Each command gets a new bash, started beforehand so that no step waits for it to load."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from moh.worker.protocol.steps import Exited, RunShell

# Under `inspect`, tools keep caches and logs in scratch space, and look for no update. pytest goes by TOX_ENV_DIR.
_NO_BY_PRODUCTS = (
    "export {TOX_ENV_DIR,MYPY_CACHE_DIR,RUFF_CACHE_DIR,npm_config_logs_dir}=${TMPDIR:-/tmp}/.caches "
    "npm_config_update_notifier=false PIP_DISABLE_PIP_VERSION_CHECK=1"
)
WAITING_SHELL = [
    "bash",
    "-c",
    'read -rd "" -u 3 && IFS= read -rd "" -u 3 BASH_EXECUTION_STRING || exit; exec 3<&-; '
    f'[ -z "$REPLY" ] || {_NO_BY_PRODUCTS}; unset REPLY; SECONDS=0; eval -- "$BASH_EXECUTION_STRING"',
]
_SIGNALS = list(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
_GRACE = (0.001, 0.002, 0.005, 0.01, 0.03)  # For `>(...)` and the like, which end just after their shell.


class WaitingShell:
    def __init__(self, program: str, streams: Sequence[int], enter_domain: Callable[[], None]) -> None:
        """`enter_domain` puts the calling thread in a command's Landlock domain."""
        self._program, self._streams, self._enter_domain = program, streams, enter_domain
        self._env = dict(os.environb)
        self._waiting: tuple[int, int] | None = None  # Its pid, and the pipe that it waits on.

    def prepare(self) -> None:
        if self._waiting is None:
            # Landlock restricts a thread for good, so the shell is started from one that then ends.
            starter = threading.Thread(target=self._start)
            starter.start()
            starter.join()

    def _start(self) -> None:
        self._enter_domain()
        theirs, ours = os.pipe()
        for stream in self._streams:
            os.set_blocking(stream, True)  # The last command may have changed that.
        pid = os.posix_spawn(
            self._program,
            WAITING_SHELL,
            self._env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate((*self._streams, theirs))],
            setsid=True,
            setsigdef=_SIGNALS,
        )
        os.close(theirs)
        self._waiting = pid, ours

    def run(self, request: RunShell) -> Exited:
        for _ in range(2):
            self.prepare()
            if self._waiting is None:
                raise OSError(f"{self._program} could not be started")
            (pid, pipe), self._waiting = self._waiting, None
            with suppress(BrokenPipeError), open(pipe, "wb") as waiting:  # A `pkill bash` may have taken it.
                waiting.write(b"%s\0%s\0" % (b"i" if request.inspect else b"", request.command.encode()))
                waiting.flush()
                break
        while (ended := os.wait())[0] != pid:
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        return Exited(code if code >= 0 else 128 - code, lingering=_children_linger())

    def wait_for_the_rest(self) -> None:
        with suppress(ChildProcessError):
            while True:
                os.wait()


def _children_linger() -> bool:
    try:
        for pause in _GRACE:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(pause)
    except ChildProcessError:
        return False
    return True
