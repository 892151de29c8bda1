"""Whether anything listens on a TCP port, by the kernel's tables. Nothing is connected to, and nothing is allowed."""

import os
from contextlib import suppress
from itertools import islice

_LISTEN = "0A"


def listens_on_host(port: int) -> bool:
    return _listens(os.getpid(), port)


def listens_in_sandbox(port: int) -> bool:
    """Without namespaces, the sandbox's ports are the host's."""
    import psutil  # It is slow to load, and few conversations need it.

    networks: dict[int, int] = {}  # A process in each network namespace, by the inode of its table.
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):  # It has ended.
            networks[_network_of(process.pid)] = process.pid
    networks.pop(_network_of(os.getpid()), None)
    return any(_listens(pid, port) for pid in networks.values()) if networks else listens_on_host(port)


def _network_of(pid: int) -> int:
    return os.stat(f"/proc/{pid}/net/tcp").st_ino


def _listens(pid: int, port: int) -> bool:
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{pid}/net/{table}") as lines:
            for _, local, _, state, *_ in map(str.split, islice(lines, 1, None)):
                if state != _LISTEN:  # Those come first.
                    break
                if local.endswith(f":{port:04X}"):
                    return True
    return False
