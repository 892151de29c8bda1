"""What the policy answers, and the levels that it answers at."""

from enum import StrEnum

from msgspec import Struct

from moh.policy.actions import FileAccess


class Level(StrEnum):
    NORMAL = "normal"
    AUTO_ACCEPT = "auto-accept"
    YOLO = "yolo"


class Decision(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Verdict(Struct, frozen=True):
    decision: Decision
    rule: str | None  # As it is written; None where a default, the level or a limit decided.
    source: str  # A file's path, "flag", "conversation", "default", "level" or "limit".
    reason: str
    # The allow rules that `a` would add, which together cover the action. Empty where no rule should.
    remedies: tuple[str, ...] = ()
    # Character ranges of a shell command that led to a question or a refusal.
    spans: tuple[tuple[int, int], ...] = ()
    # Resolved paths past the fence, or protected, that the jail must open for this one action.
    grants: tuple[FileAccess, ...] = ()
    # For a shell command. With ALLOW, it must run under `inspect`. With ASK, that rule would let it run.
    under_inspect: bool = False
    asks: tuple[str, ...] = ()  # The `ask` rules with a pattern that cover the action.
    # The narrowest rules to give with --allow, where nobody can be asked. They need not match anything else.
    advice: tuple[str, ...] = ()
    secret_files: tuple[str, ...] = ()  # Those that a yes lets the action read. Resolved.
