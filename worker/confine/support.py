"""What this machine's kernel offers, found by trying it, and which guarantees follow."""

import errno
import os
import socket
from collections.abc import Callable, Iterable

import prctl
from msgspec import Struct

from moh.worker.confine import kernel, namespaces, seccomp
from moh.worker.protocol.plan import Guarantee


class Support(Struct, frozen=True):
    namespaces: bool
    landlock_abi: int
    listener_error: int  # Why system calls cannot be paused for the broker; 0 if they can.
    ptrace_scope: int  # Yama's setting. At 2, reading another process takes CAP_SYS_PTRACE. At 3, nothing can.
    reads_commands: bool  # Whether Yama lets the broker read a paused call's arguments.

    @property
    def listener(self) -> bool:
        return not self.listener_error and self.reads_commands

    @property
    def broker_needs_ptrace(self) -> bool:
        """It gets the capability only where Landlock can hold it to the jail."""
        return self.ptrace_scope == 2 and self.listener and self.landlock_abi > 0


def probe() -> Support:
    has_namespaces, scope = not _in_child(_try_namespaces), _ptrace_scope()
    has_ptrace = has_namespaces or prctl.cap_effective.sys_ptrace  # A user namespace gives it over what runs inside.
    reads_commands = scope < 2 or (scope == 2 and has_ptrace)
    return Support(has_namespaces, kernel.landlock_abi(), _in_child(_try_listener), scope, reads_commands)


def _ptrace_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as setting:
            return int(setting.read())
    except OSError:  # The kernel has no Yama.
        return 0


def _in_child(attempt: Callable[[], object]) -> int:
    """Runs something that cannot be undone, and returns its errno."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    code = errno.EPERM
    try:
        attempt()
        code = 0
    except OSError as error:
        code = error.errno or code
    finally:
        os._exit(code)


def _try_namespaces() -> None:
    """Containers and security modules refuse these steps at different points, so each is taken."""
    namespaces.enter_user_and_pid(None)
    if code := _in_child(_try_inside):
        raise OSError(code, os.strerror(code))


def _try_inside() -> None:
    namespaces.enter_the_rest(None)
    kernel.mount("tmpfs", "/dev")
    os.mkdir("/dev/proc")
    kernel.mount("proc", "/dev/proc", kernel.MS_NOSUID | kernel.MS_NODEV | kernel.MS_NOEXEC)
    kernel.attach_mount(kernel.clone_mount("/dev/proc", read_only=True), "/dev/proc")
    kernel.pivot_into("/dev")
    with socket.socket() as probe:
        namespaces.network_of(probe)
        kernel.pidfd_getfd(os.pidfd_open(os.getpid()), probe.fileno())


def _try_listener() -> None:
    prctl.set_no_new_privs(1)
    seccomp.load(seccomp.ALLOW_ALL, listener=True)


def missing(support: Support, rests_on_broker: Iterable[Guarantee]) -> dict[Guarantee, str]:
    """The guarantees that cannot be given here, each with its cause and fix."""
    gaps: dict[Guarantee, str] = {}
    if not support.reads_commands:
        cause = (
            f"kernel.yama.ptrace_scope is {support.ptrace_scope}, which keeps moh from reading the system calls of "
            "its own commands. Ask the administrator to set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and to "
        )
        cause += "run `sysctl --system`; or to allow user namespaces" if support.ptrace_scope == 2 else "restart"
        gaps |= dict.fromkeys(rests_on_broker, cause)
    if support.listener_error:
        cause = (
            "another program already holds this process tree's one seccomp listener. Run moh outside the other "
            "sandbox; under WSL, set networkingMode=nat in .wslconfig"
            if support.listener_error == errno.EBUSY
            else "the kernel does not offer seccomp notifications. Use Linux 5.13 or later"
        )
        gaps |= dict.fromkeys(rests_on_broker, cause)
    if not support.landlock_abi:
        cause = (
            "the kernel does not offer Landlock. Use Linux 5.13 or later with `landlock` in its lsm= boot option, "
            "and a container profile that allows the landlock_* calls"
        )
        # Without it a command could take over the broker, and with that, all else.
        gaps |= dict.fromkeys(Guarantee, cause)
    return gaps
