"""The leader of a wrapped program's session. It is a script that runs inside the jail, with a command's rights.

It makes the terminal, and hands the master to moh over the socket that is its stdin, before the program exists.
Then it does a shell's part: it starts the program as the foreground job, and tells moh whenever that stops.
moh sends one byte when the program may start, and one each time that it may go on.
"""

import fcntl
import os
import signal
import socket
import sys
import termios
from contextlib import suppress
from typing import NoReturn


def _become(words: list[str]) -> NoReturn:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Or taking the foreground would stop it.
    os.tcsetpgrp(0, os.getpid())
    for ignored in (signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ):  # Python itself ignores the last two.
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print(f"moh: {words[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def main(words: list[str]) -> int:
    moh = socket.socket(fileno=os.dup(0))
    master, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    socket.send_fds(moh, [b"."], [master])
    os.close(master)
    moh.recv(1)
    # stderr is a pipe of its own if the person sent it somewhere else.
    for stream in (0, 1, 2) if os.path.sameopenfile(1, 2) else (0, 1):
        os.dup2(terminal, stream)
    if not (program := os.fork()):
        _become(words)
    while os.WIFSTOPPED(status := os.waitpid(program, os.WUNTRACED)[1]):
        moh.send(b".")
        moh.recv(1)
        with suppress(ProcessLookupError):
            os.killpg(os.getpgid(program), signal.SIGCONT)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
