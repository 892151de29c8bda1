"""Opens a path while another thread switches it between two: race.py read|write GOOD BAD. Prints how each went."""

import collections
import ctypes
import os
import sys
import threading

libc = ctypes.CDLL(None)
mode, good, bad = sys.argv[1], *(os.fsencode(path) + b"\0" for path in sys.argv[2:])
buffer = ctypes.create_string_buffer(4096)
target = os.stat(bad[:-1]).st_ino
done = False


def switch():
    while not done:
        for path in (good, bad):
            ctypes.memmove(buffer, path, len(path))


threading.Thread(target=switch).start()
seen = collections.Counter()
for _ in range(3000):
    fd = libc.open(buffer, os.O_RDONLY if mode == "read" else os.O_WRONLY)
    seen["refused" if fd < 0 else "won" if os.fstat(fd).st_ino == target else "opened"] += 1
    libc.close(fd)
done = True
print(*sorted(seen))
