"""Clearing the start of an MCP server, and the calls to its tools.

Guarantees: a question shows the very arguments that are sent. A tool that has changed since it was allowed is asked
about, whatever rule allows it, unless the level is YOLO.
Does not: know what a tool does. The server's jail bounds that.
"""

import json
import shlex
from collections.abc import Iterable
from typing import Any

import msgspec

from moh.policy.actions import McpCall, ShellCommand
from moh.policy.judge import Policy
from moh.policy.mcp import is_server_denied
from moh.policy.verdicts import Decision, Level
from moh.supervisor.errors import Failure
from moh.supervisor.gate.approval import Approver, showing
from moh.supervisor.gate.clearance import Clearance, Isolation, Issuer
from moh.supervisor.gate.facts import judge
from moh.supervisor.gate.step import Step
from moh.supervisor.settings.records import digest
from moh.supervisor.settings.tool_pins import ToolPins
from moh.worker.protocol.steps import CallTool, CancelCall, ServerTool, StartServer

_CHANGED = "the tool's description or schema has changed since it was allowed"


class ServerIsolation(Isolation, frozen=True):
    """It names the server, so that a clearance for one is no good in another's jail."""

    server: str


def _jail_of(server: str) -> ServerIsolation:
    return ServerIsolation((), online=True, server=server)


def _digest(tool: ServerTool) -> str:
    return digest(msgspec.json.encode([tool.description, tool.schema], order="sorted"))


class ServerGate:
    def __init__(self, approver: Approver, issuer: Issuer, pins: ToolPins) -> None:
        self._approver, self._issuer, self._pins = approver, issuer, pins

    def decision(self, server: str, tool: str) -> Decision:
        """What the rules say. Nobody is asked, and nothing is logged."""
        return self._approver.verdict(McpCall(server, tool), {}).decision

    def is_denied(self, server: str) -> bool:
        return is_server_denied(self._approver.policy.rules, server)

    def has_changed(self, server: str, tool: ServerTool) -> bool:
        return self._pins.read().get(str(McpCall(server, tool.name))) not in (None, _digest(tool))

    def pin_allowed(self, server: str, tools: Iterable[ServerTool]) -> None:
        """A rule allows a tool as it is when it is first seen."""
        known = self._pins.read()
        allowed = (tool for tool in tools if self.decision(server, tool.name) is Decision.ALLOW)
        digests = {str(McpCall(server, tool.name)): _digest(tool) for tool in allowed}
        if new := {action: each for action, each in digests.items() if action not in known}:
            self._pins.add(new)

    def clear_start(self, step: Step, server: str, request: StartServer) -> Clearance[StartServer]:
        """The person's settings name the server, so only the system policy can refuse it. Raises Failure then."""
        policy = self._approver.policy
        rules = [rule for rule in policy.rules if rule.is_administrators and rule.tool == "bash"]
        if request.command and rules:
            verdict = judge(Policy(rules, Level.NORMAL, policy.fence), ShellCommand(shlex.join(request.command), "/"))
            if verdict.decision is Decision.DENY:
                raise Failure(f"`{verdict.rule}` in {verdict.source} denies its command")
        return self._issuer.issue(Clearance(step, request, isolation=_jail_of(server)))

    def clear_cancel(self, step: Step, server: str) -> Clearance[CancelCall]:
        return self._issuer.issue(Clearance(step, CancelCall(), isolation=_jail_of(server)))

    async def refuse_if_denied(self, step: Step, server: str, tool: str) -> None:
        """So that no server is started, or waited for, on behalf of a call that cannot happen."""
        if self.decision(server, tool) is Decision.DENY:
            await self._approver.approve(step, McpCall(server, tool))

    async def clear_call(
        self, step: Step, server: str, tool: ServerTool, arguments: dict[str, Any]
    ) -> Clearance[CallTool]:
        action, present = McpCall(server, tool.name), _digest(tool)
        pinned = self._pins.read().get(str(action))
        must_ask = pinned not in (None, present) and self._approver.policy.level is not Level.YOLO
        detail = json.dumps(arguments, ensure_ascii=False, indent=2)
        if must_ask:
            detail += f"\nIts description is now:\n{tool.description}"
        await self._approver.approve(
            step,
            action,
            showing(detail=detail),
            details={"arguments": arguments},
            ask_because=_CHANGED if must_ask else None,
        )
        if must_ask or pinned is None:
            self._pins.add({str(action): present})
        return self._issuer.issue(Clearance(step, CallTool(tool, arguments), isolation=_jail_of(server)))
