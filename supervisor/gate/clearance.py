"""The gate's permission to send one request to a worker, once.

Guarantees: a clearance carries its request and its grants, and the sandbox takes them from nowhere else. It is valid
only as the very object that the gate issued, so one that is built by hand, copied, altered or used again is refused.
Does not: stop code in this process that sets out to reach private attributes. Nothing hostile runs here.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet

from msgspec import Struct

from moh.policy.actions import FileAccess
from moh.policy.rules import Rule
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import (
    BrowserRequest,
    ChangeFile,
    FetchPage,
    Proceed,
    ReadBytes,
    ReadFile,
    RunShell,
    Search,
    StepReply,
    StepRequest,
    WriteBytes,
)

Q = TypeVar("Q", bound=StepRequest, covariant=True)
R = TypeVar("R", bound=StepReply)
BriefRequest = ReadFile | Search | ChangeFile | ReadBytes | WriteBytes | FetchPage  # These leave nothing running.


class NotCleared(StepFailed):
    def __init__(self) -> None:
        super().__init__("nothing was done, as the gate has not cleared this request. That is a bug in moh")


class Isolation(Struct, frozen=True):
    """The jail of the browser or an extension, which sees only the system and these paths."""

    readable: tuple[str, ...]
    online: bool


class Clearance(Struct, Generic[Q], frozen=True, eq=False, weakref=True):
    step: Step
    request: Q
    grants: tuple[FileAccess, ...] = ()  # Paths outside the fence, or protected, that are opened for this request.
    isolation: Isolation | None = None
    change_rules: tuple[Rule, ...] | None = None  # For a command under `inspect`: the `write` and `edit` rules.


class Issuer:
    """A conversation's unused clearances. The gate keeps it to itself."""

    def __init__(self) -> None:
        self._unused: WeakSet[Clearance[StepRequest]] = WeakSet()

    def issue(self, clearance: Clearance[Q]) -> Clearance[Q]:
        self._unused.add(clearance)
        return clearance

    def verify(self, clearance: Clearance[StepRequest]) -> None:
        if clearance not in self._unused:
            raise NotCleared

    def redeem(self, clearance: Clearance[StepRequest]) -> None:
        self.verify(clearance)
        self._unused.remove(clearance)


OnNavigating = Callable[[str], Awaitable[Clearance[Proceed]]]


class BrowserProcess(Protocol):
    """What the gate needs of `sandbox.chromium.Chromium`."""

    @property
    def is_running(self) -> bool: ...

    def locate(self) -> tuple[str, Isolation]: ...

    def reserved_for(self, step: Step) -> AbstractAsyncContextManager[None]: ...

    async def ask(self, clearance: Clearance[BrowserRequest], on_navigating: OnNavigating, *expected: type[R]) -> R: ...


class Executor(Protocol):
    """What the gate needs of `sandbox.sandbox.Sandbox`, for previews, the browser and extensions."""

    @property
    def browser(self) -> BrowserProcess: ...

    async def run(self, clearance: Clearance[BriefRequest], *expected: type[R]) -> R: ...

    async def start_daemon(
        self, clearance: Clearance[RunShell], streams: Sequence[int]
    ) -> Callable[[], Awaitable[None]]: ...
