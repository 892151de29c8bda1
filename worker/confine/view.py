"""The jail's view of the file system, built from nothing. Only what the plan names is in it."""

import os

from moh.policy.fence import within
from moh.worker.confine import kernel
from moh.worker.protocol.plan import DEVICES, Plan

_INERT = kernel.MS_NOSUID | kernel.MS_NODEV
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


def nearest_folder(path: str) -> str:
    """The folder in which a grant of this path takes effect: itself, or the closest one above it."""
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def build(plan: Plan, stand_ins: dict[str, bytes]) -> None:
    kernel.mount("proc", "/proc", _INERT | kernel.MS_NOEXEC)
    if plan.fenced:
        _from_nothing(plan)
    kernel.mount("devpts", "/dev/pts", kernel.MS_NOSUID | kernel.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=600")
    # The stand-ins are written to a tmpfs that is mounted just for this. Their own mounts then keep it alive.
    kernel.mount("tmpfs", "/proc/fs", _INERT)
    for number, (path, content) in enumerate(stand_ins.items()):
        with open(f"/proc/fs/{number}", "wb") as file:
            file.write(content)
        _attach(kernel.clone_mount(file.name, read_only=True), path)
    kernel.unmount("/proc/fs")


def _from_nothing(plan: Plan) -> None:
    writable = {*plan.writable, *map(nearest_folder, plan.granted)}
    readable = {*plan.readable, *plan.sockets, *DEVICES, *plan.devices, "/proc"}
    # A tree inside another needs no mount of its own, and one would make renames between them fail.
    sources = {path: path for path in writable if not _inside_another(path, writable)}
    sources |= {path: path for path in readable - writable if not _inside_another(path, readable | writable)}
    sources["/tmp"] = plan.fence.private_tmp
    trees = {
        target: kernel.clone_mount(source, read_only=source in readable - writable - {"/proc"})
        for target, source in sources.items()
        if os.path.exists(source)
    }
    kernel.pivot_into(_empty_root("/proc"))
    os.makedirs("/dev/pts")
    os.mkdir("/dev/shm")
    kernel.mount("tmpfs", "/dev/shm", _INERT, f"size={plan.limits.scratch_mb}m")
    for target in sorted(trees):
        _attach(trees[target], target)
    for path, target in {**plan.links, **_DEVICE_LINKS}.items():
        if not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(target, path)


def _empty_root(folder: str) -> str:
    """An overlay where the kernel allows one: unlike a bare tmpfs, it remembers the names that commands looked for."""
    kernel.mount("tmpfs", folder, _INERT, "mode=755")
    for name in ("lower", "upper", "work", "root"):
        os.mkdir(f"{folder}/{name}", 0o755)
    layers = f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work,userxattr"
    try:
        kernel.mount("overlay", f"{folder}/root", _INERT, layers)
    except OSError:
        kernel.mount("tmpfs", f"{folder}/root", _INERT, "mode=755")
    return f"{folder}/root"


def _inside_another(path: str, folders: set[str]) -> bool:
    return any(folder != path and within(path, folder) for folder in folders)


def _attach(tree: int, target: str) -> None:
    if os.path.isdir(tree):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT | os.O_EXCL))
    kernel.attach_mount(tree, target)
