"""Confining without namespaces, as in Docker: the jail sees the host, so more of its calls go through the broker."""

from moh.policy.access import Access
from moh.policy.fence import SHARED_SCRATCH
from moh.worker.broker.files.mounts import Mounts
from moh.worker.broker.files.terminals import Terminals
from moh.worker.broker.mechanism import Interior, Mechanism
from moh.worker.broker.network.host import HostNetwork
from moh.worker.broker.network.resolver import edge_addresses
from moh.worker.confine import seccomp
from moh.worker.confine.restrictions import Restrictions, bounds_for, landlock_suffices
from moh.worker.confine.support import Support
from moh.worker.protocol.plan import Guarantee, Plan


class HostMechanism(Mechanism):
    rests_on_broker = (*Mechanism.rests_on_broker, Guarantee.FENCE, Guarantee.LIFETIME)

    def prepare(self) -> None:
        """There is nothing to enter."""

    def enter(self, plan: Plan, support: Support) -> Interior:
        network, tmp = HostNetwork(online=plan.online), plan.fence.private_tmp
        # musl asks no name server over TCP. With these listed, its programs can at least reach the secrets' hosts.
        stand_ins = plan.stand_ins | network.resolver_files(edge_addresses({site.host for site in plan.edge_sites}))
        # Landlock would let such a file itself be read, by a path that the broker leaves to it.
        conceals = any(path in stand_ins for path in plan.hidden)
        env = {
            "RES_OPTIONS": "use-vc",  # Names are looked up over TCP.
            "TMUX_TMPDIR": tmp,  # tmux ignores TMPDIR, and its folder in /tmp may be the host's.
        }
        restrictions = Restrictions(
            bounds=bounds_for(plan, stand_ins, {tmp: Access.WRITE}),
            scratch=(tmp,),
            shared=SHARED_SCRATCH if plan.fenced else (),
            stand_ins=stand_ins,
            env={"HOME": tmp, "TMPDIR": tmp} | plan.env | env,
            # With no fence Landlock grants `/`, and the host's processes and terminals lie under that.
            landlock_suffices=plan.fenced and not conceals and landlock_suffices(plan),
            pauses_reads=True,
            refusals=seccomp.refuse("mq_open mq_unlink"),
            pauses=[
                *seccomp.pause_reads(folders_too=True),
                *seccomp.pause_write_checks(),
                *seccomp.pause_unix_datagrams("socketpair"),
                *seccomp.pause("socket accept accept4 shmget shmat shmctl semget semop semtimedop semctl"),
                *seccomp.pause("msgget msgsnd msgrcv msgctl"),
            ],
        )
        return Interior(restrictions, network, Terminals(), Mounts())
