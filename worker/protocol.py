"""The messages between the supervisor and a worker."""

from enum import StrEnum

from msgspec import Struct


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


class Limits(Struct, frozen=True):
    memory_mb: int | None = None  # By default, three quarters of the machine's.
    processes: int = 4096  # Threads count too.
    scratch_mb: int = 16384
    output_mb: int = 4096
