"""Which denies an allow of the system policy is an exception to."""

from moh.policy import commands, mcp, network
from moh.policy.fence import Fence
from moh.policy.paths import PathRules
from moh.policy.precedence import Narrower, beaten
from moh.policy.rules import Effect, Rule

# Beside its own, the tool whose denies an allow can meet.
_ALSO_MEETS = {"write": "edit", "edit": "write", "browser": "fetch"}
_PATHS = PathRules((), Fence("/project", "/home", "/private"))  # An exception is narrower in every project or in none.
_NARROWER: dict[str, Narrower] = {
    "bash": commands.narrower,
    "net": network.narrower_hosts,
    "mcp": mcp.narrower,
    **dict.fromkeys(("fetch", "browser"), network.narrower_pages),
    **dict.fromkeys(("read", "write", "edit"), _PATHS.narrower),
}


def is_exception_to(exception: Rule, deny: Rule) -> bool:
    meets = deny.effect is Effect.DENY and deny.tool in (exception.tool, _ALSO_MEETS.get(exception.tool))
    return meets and exception.pattern is not None and beaten(deny, [exception], _NARROWER[exception.tool])
