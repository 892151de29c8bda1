"""The messages on a jail's control socket: the supervisor's orders and the broker's reports."""

from enum import StrEnum
from typing import Literal

from moh.policy.fence import Fence
from moh.policy.rules import Rule
from moh.worker.protocol.frames import Message
from moh.worker.protocol.plan import Guarantee

MAX_AUDITED_ARGUMENTS, MAX_AUDITED_LENGTH = 256, 1000  # Of one program; the characters of one argument.
MAX_SECRET_FILE = 1 << 20  # Bytes that are looked at, of a file with a secret name.
MAX_LISTED = 10_000  # Of the files that a step or an undo changed.


class Ready(Message, frozen=True):
    """With namespaces, the user and network ones come along."""

    namespaces: bool
    landlock_abi: int
    missing: frozenset[Guarantee]  # All of them waived, but for `inspect`.


class Unfit(Message, frozen=True):
    missing: dict[Guarantee, str]  # Each with its cause and fix.


class StartRunner(Message, frozen=True):
    """Comes with the runner's socket, and the stdin, stdout and stderr of its commands."""


class RunnerStarted(Message, frozen=True):
    runner: int


class Deadline(Message, frozen=True):
    """When the runner is to be ended, on the machine's monotonic clock. It replaces the runner's last one."""

    runner: int
    at: float | None


class Expired(Message, frozen=True):
    """The runner was ended at its deadline. A reply that it had sent was in time."""

    runner: int


class Dial(Message, frozen=True):
    """May this connection be made? With no port: may this name be looked up?"""

    id: int
    runner: int | None
    host: str
    port: int | None = None
    address: str | None = None
    listeners: tuple[int, ...] = ()  # Inodes of the sockets that listen there, for the host's loopback.


AttemptKind = Literal["create", "change", "remove", "move", "read", "search", "start", "signal", "contact"]


class Attempt(Message, frozen=True):
    """A command tries more than `inspect` allows, or what an `ask` rule covers. May it go on?"""

    id: int
    runner: int
    kind: AttemptKind
    subject: str  # A path; or, to start, signal or contact, some words.
    is_folder: bool = False
    rule: str | None = None  # The `ask` rule.
    is_protected: bool = False  # The subject is a protected file or folder. With nobody to ask, only the call fails.
    is_dropped: bool = False  # No question: what the command wrote there was refused, so it must be ended.
    is_secret: bool = False  # The subject is a secret file. A no fails only the call, and a search asks nobody.


class Permit(Message, frozen=True):
    """Answers a Dial or an Attempt."""

    id: int
    allowed: bool
    proxy: str | None = None  # The URL of the company proxy to go through.
    undecided: bool = False  # For a look-up: the person will be asked when a connection is made.


class Handover(Message, frozen=True):
    """A permitted connection to a secret's host. It comes with a socket to the command and one to the server."""

    runner: int | None
    host: str
    port: int
    direct: bool  # No proxy is between.


class Listening(Message, frozen=True):
    runner: int | None
    port: int
    inode: int
    chosen: bool  # The program named the port, as a dev server does and a test seldom does.
    on_host: bool  # The port is on the host's loopback already, so there is nothing to expose.


class Expose(Message, frozen=True):
    """Opens a port of the jail's loopback on the host's."""

    port: int
    runner: int | None  # The server's, whose step is told if that fails.


class Protect(Message, frozen=True):
    """Replaces the fence's lists of what git and moh obey. It makes nothing readable or writable."""

    fence: Fence


class GuardSecrets(Message, frozen=True):
    """Replaces the plan's `secret_files`, for the jobs of a jail that gets no more steps."""

    paths: tuple[bytes, ...]


class AllowChanges(Message, frozen=True):
    """Replaces the `write` and `edit` rules by which commands under `inspect` may change files."""

    rules: tuple[Rule, ...]


class BeginTurn(Message, frozen=True):
    """Changes are recorded under this name from now on."""

    name: str


class EndTurn(Message, frozen=True):
    """The turn may be undone from now on. What its jobs change until the next one still counts as its own."""


class Applied(Message, frozen=True):
    """Answers a Protect, a GuardSecrets, an AllowChanges or a BeginTurn: it holds for every call from now on."""


Listed = tuple[Literal["added", "changed", "removed", "moved"], str, str | None]  # With the path it was moved from.


class ChangeReport(Message, frozen=True):
    """What a runner's step changed."""

    runner: int
    files: list[Listed]
    more: int
    unkept: list[str]
    outside: list[str]


class Wrote(Message, frozen=True):
    """A command or a tool wrote a file with a secret name."""

    path: bytes
    digest: str  # SHA-256.


class Miss(StrEnum):
    """How a command was kept from reading a path outside the fence."""

    REFUSED = "refused"
    ABSENT = "absent"  # The jail has no such name. The command may have meant something below it.


class BlockReport(Message, frozen=True):
    """With a `Miss` as the remedy, `what` is only the path, and the supervisor decides what to say of it."""

    runner: int | None
    what: str
    remedy: str


class Starting(Message, frozen=True):
    """A command is about to start this program."""

    runner: int | None
    path: str
    arguments: tuple[str, ...]  # Cut just past MAX_AUDITED_ARGUMENTS and MAX_AUDITED_LENGTH, so that the cut shows.


class Exceeded(Message, frozen=True):
    """The runner's processes were ended."""

    runner: int
    limit: str  # A field of Limits.
    value: int


Order = StartRunner | Deadline | Permit | Expose | Protect | GuardSecrets | AllowChanges | BeginTurn | EndTurn
Report = (
    RunnerStarted
    | Starting
    | Dial
    | Handover
    | Attempt
    | Listening
    | BlockReport
    | Exceeded
    | Expired
    | Applied
    | ChangeReport
    | Wrote
)
