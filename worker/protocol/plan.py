"""The first message to a worker, which says what jail to build."""

import os
from enum import StrEnum

from msgspec import Struct

from moh.policy.fence import Fence
from moh.policy.rules import Rule
from moh.policy.secrets import Site
from moh.worker.protocol.frames import Message

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
SETTINGS_FOLDERS = (".config", ".cache", ".local/share")  # Of a home. Each tool has a name of its own in them.

SCRATCH_LOCK = ".lock"  # Added to a scratch folder's path, it names the empty folder that is locked for it.


class Guarantee(StrEnum):
    UNPRIVILEGED = "unprivileged"
    FENCE = "fence"
    HOME = "home"
    KEYS = "keys"
    PATH_DENY = "path-deny"
    PROTECTED = "protected"
    COMMAND_DENY = "command-deny"
    NETWORK = "network"
    LIFETIME = "lifetime"
    LIMITS = "limits"
    SECRETS = "secrets"
    INSPECT = "inspect"


class Limits(Struct, frozen=True):
    memory_mb: int | None = None  # By default, three quarters of the machine's.
    processes: int = 4096  # Threads count too.
    scratch_mb: int = 16384
    output_mb: int = 4096
    undo_mb: int = 2048


def default_memory_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (1 << 20) * 3 // 4


class Plan(Message, frozen=True):
    """A jail. Paths are absolute and resolved. The namespaces of a jail to share loopback with may come along."""

    fence: Fence
    fenced: bool
    rules: tuple[Rule, ...]
    cwd: str
    shell: str
    ripgrep: str | None
    env: dict[str, str]
    # The longest of these that holds a path decides what can be done with it.
    readable: tuple[str, ...]
    writable: tuple[str, ...]
    hidden: tuple[str, ...]
    links: dict[str, str]  # Symbolic links on the way to them.
    stand_ins: dict[str, bytes]  # Files that commands see with this content instead.
    sockets: tuple[str, ...]  # The host's Unix sockets that are let in.
    limits: Limits
    waived: frozenset[Guarantee]
    asks: tuple[Rule, ...] = ()  # The `ask` rules with a pattern, as denies. What they would refuse waits for the gate.
    masked: tuple[str, ...] = ()  # git configs that hold a credential. Commands read a placeholder in its place.
    # A read of these waits for the gate. One that ends in a slash is a folder that could not be searched.
    secret_files: tuple[bytes, ...] = ()
    system: tuple[str, ...] = ()  # Those of the readable paths that hold the system and the toolchains.
    by_rule: tuple[str, ...] = ()  # Those that a `read` allow opened, which the browser and extensions do not get.
    undo_store: str | None = None  # Where changes to the project are recorded. None if it cannot be changed.
    project_identity: str = ""
    granted: tuple[str, ...] = ()  # Writable for this one step, even if protected or not there yet.
    tips: tuple[str, ...] = ()  # What git's refs named before the first step.
    devices: tuple[str, ...] = ()  # Those that the person let in, beside DEVICES.
    online: bool = True
    edge_sites: tuple[Site, ...] = ()  # The secrets' hosts. A connection to one is handed to the supervisor.
    refuses_overwrites: bool = False  # Opening a tool's protected settings to write them fails at once, with no draft.
    audit_programs: bool = False  # Send a Starting for each program.
    denied_hosts: tuple[str, ...] = ()  # So that dialling one's address gets no further than its name.
    max_landlock_abi: int | None = None  # To behave as on an older kernel.
