"""Confining with namespaces: the jail has its own view of the files, its own loopback, processes and terminals."""

import os

from moh.policy.access import Access
from moh.policy.fence import SHARED_SCRATCH, Fence, Zone, within
from moh.worker.broker.files.mounts import ViewMounts
from moh.worker.broker.files.terminals import PrivateTerminals
from moh.worker.broker.mechanism import Interior, Mechanism
from moh.worker.broker.network.private import PrivateNetwork
from moh.worker.confine import landlock, namespaces, seccomp, view
from moh.worker.confine.restrictions import TERMINALS, Restrictions, bounds_for, landlock_suffices
from moh.worker.confine.support import Support
from moh.worker.protocol.plan import Plan


class NamespaceMechanism(Mechanism):
    def __init__(self, user: int | None = None, network: int | None = None) -> None:
        """Takes the namespaces of an earlier jail, if this one is to share its loopback."""
        self._user, self._network = user, network

    def prepare(self) -> None:
        namespaces.enter_user_and_pid(self._user)

    def enter(self, plan: Plan, support: Support) -> Interior:
        mounts = ViewMounts(plan.fence.private_tmp)
        namespaces.enter_the_rest(self._network)
        network = PrivateNetwork()
        to_share = [os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
        stand_ins = plan.stand_ins | network.resolver_files({})
        view.build(plan, stand_ins)

        roots = dict.fromkeys([*SHARED_SCRATCH, *TERMINALS], Access.WRITE)
        grants = [("/proc", landlock.READ), *((path, landlock.READ | landlock.WRITE_FILE) for path in TERMINALS)]
        if not plan.granted:  # The view then holds no name that the jail may not see.
            grants.append(("/", landlock.READ_DIR))
        pauses = [] if (suffices := landlock_suffices(plan)) else seccomp.pause_reads(folders_too=False)
        if support.landlock_abi < landlock.UNIX_ABI:  # Until then, a datagram could reach a socket of the host's.
            pauses += seccomp.pause_unix_datagrams("socket", "socketpair")
        tmp = "/tmp" if plan.fenced else plan.fence.private_tmp
        restrictions = Restrictions(
            bounds=bounds_for(plan, stand_ins, roots, _real_folders_in_tmp(plan.fence) if plan.fenced else []),
            scratch=SHARED_SCRATCH if plan.fenced else (tmp,),
            env={"HOME": tmp, "TMPDIR": tmp} | plan.env,
            landlock_suffices=suffices,
            landlock_grants=grants,
            pauses_reads=not suffices,
            refusals=seccomp.refuse_other_families(),
            pauses=pauses,
        )
        return Interior(restrictions, network, PrivateTerminals(), mounts, to_share)


def _real_folders_in_tmp(fence: Fence) -> list[str]:
    """Those above a project or home in /tmp. A write there would seem to work, and be lost with the scratch space."""
    folders = []
    for path in (fence.project, fence.home):
        while within(path, "/tmp") and fence.zone(path := os.path.dirname(path)) is Zone.OUTSIDE:
            folders.append(path)
    return folders
