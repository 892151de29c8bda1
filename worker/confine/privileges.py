"""Giving up capabilities: root's own, or those that came with a user namespace."""

import prctl


def drop(*, keep_ptrace: bool = False) -> None:
    """The calling thread, and all it starts, has no capability and can gain none.

    `keep_ptrace` is for the broker, where Yama asks for CAP_SYS_PTRACE. Landlock still holds it to its own jail.
    """
    if prctl.cap_effective.setpcap:
        prctl.capbset.limit()
    prctl.cap_inheritable.limit()
    kept = ["sys_ptrace"] if keep_ptrace else []
    for held in (prctl.cap_effective, prctl.cap_permitted):
        held.limit(*kept)
    prctl.set_no_new_privs(1)
