"""What differs between confining with namespaces and without. Nothing outside `mechanisms/` asks which it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from moh.worker.broker.files.mounts import Mounts
from moh.worker.broker.files.terminals import Terminals
from moh.worker.broker.network.sockets import Network
from moh.worker.confine.restrictions import Restrictions
from moh.worker.confine.support import Support
from moh.worker.protocol.plan import Guarantee, Plan


class Interior(Struct, frozen=True):
    """A jail that has been entered."""

    restrictions: Restrictions
    network: Network
    terminals: Terminals
    mounts: Mounts
    namespaces: Sequence[int] = ()  # Descriptors with which a later jail can share this one's loopback.


class Mechanism(ABC):
    # What is lost where system calls cannot be paused for the broker.
    rests_on_broker: tuple[Guarantee, ...] = (
        *(Guarantee.PATH_DENY, Guarantee.PROTECTED, Guarantee.COMMAND_DENY, Guarantee.NETWORK, Guarantee.KEYS),
        *(Guarantee.SECRETS, Guarantee.INSPECT),
    )

    @abstractmethod
    def prepare(self) -> None:
        """Runs in the reaper, just before it forks the broker."""

    @abstractmethod
    def enter(self, plan: Plan, support: Support) -> Interior:
        """Runs in the broker's main thread, while that still has its privileges."""
