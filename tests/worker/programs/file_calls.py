"""Makes seeded file calls in the working directory and prints each result: file_calls.py SEED COUNT"""

import errno
import os
import random
import stat
import sys

rng = random.Random(int(sys.argv[1]))
TOP = os.getcwd()
NAMES = ["a", "b", "c", "d\udcff"]
FLAGS = [os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW]


def path():
    parts = rng.choices(NAMES, k=rng.choice([1, 1, 1, 2, 2, 3]))
    if rng.random() < 0.1:
        parts.insert(rng.randrange(len(parts)), ".")
    if rng.random() < 0.1:
        parts = ["fixed", "..", *parts]
    return rng.choice(["", "", f"{TOP}/", "/proc/self/cwd/"]) + "/".join(parts) + "/" * (rng.random() < 0.05)


def opening(name):
    flags = rng.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | sum(rng.sample(FLAGS, rng.randrange(3)))
    mode, then = rng.choice([0o644, 0o666, 0o755]), rng.randrange(4)
    fd = os.open(name, flags, mode)
    try:
        if then == 0:
            os.fchmod(fd, mode | 0o700)
        elif then == 1:
            os.close(os.open(f"/dev/fd/{fd}", os.O_RDONLY))
        return os.write(fd, b"x") if flags & os.O_ACCMODE else None
    finally:
        os.close(fd)


def times(name, follow):
    os.utime(name, ns=(1, 12345), follow_symlinks=follow)
    return os.stat(name, follow_symlinks=follow).st_mtime_ns


CALLS = {
    "open": lambda one, other: opening(one),
    "create": lambda one, other: os.close(os.open(one, os.O_CREAT | os.O_WRONLY, 0o666)),
    "mkdir": lambda one, other: os.mkdir(one),
    "rmdir": lambda one, other: os.rmdir(one),
    "unlink": lambda one, other: os.unlink(one),
    "rename": os.rename,
    "link": lambda one, other: os.link(one, other, follow_symlinks=False),
    "symlink": lambda one, other: os.symlink(one.rstrip("/"), other),
    "chmod": lambda one, other: os.chmod(one, rng.choice([0o700, 0o755])),
    "truncate": lambda one, other: os.truncate(one, 3),
    "utime": lambda one, other: times(one, rng.random() < 0.5),
    "umask": lambda one, other: os.umask(rng.choice([0o22, 0o77])),
}

os.umask(0o22)
os.mkdir("fixed")
for _ in range(int(sys.argv[2])):
    name, one, other = rng.choice(list(CALLS)), path(), path()
    try:
        result = CALLS[name](one, other)
    except OSError as error:
        # Where a call is wrong in two ways, either error will do.
        vague = "/ " in f"{one} {other} " or name in ("rename", "link")
        result = "error" if vague else errno.errorcode[error.errno]
    print(ascii(f"{name} {one} {other} {result}".replace(TOP, "TOP")))
for folder, folders, files in sorted(os.walk(".")):
    for name in sorted(folders + files):
        status = os.lstat(f"{folder}/{name}")
        print(ascii(f"{folder}/{name}"), stat.filemode(status.st_mode), status.st_size * stat.S_ISREG(status.st_mode))
