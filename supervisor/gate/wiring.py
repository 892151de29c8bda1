"""Putting a gate together. The engine keeps the parts that can change the policy or use up a clearance."""

import trio

from moh.policy.judge import Policy
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.gate.approval import Approver
from moh.supervisor.gate.clearance import Executor, Issuer
from moh.supervisor.gate.client import Client
from moh.supervisor.gate.extensions import Extensions
from moh.supervisor.gate.gate import Gate
from moh.supervisor.gate.mcp import ServerGate
from moh.supervisor.settings.saved import SavedRules
from moh.supervisor.settings.tool_pins import ToolPins
from moh.supervisor.settings.values import Settings


class GateWiring:
    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        journal: Journal,
        client: Client,
        executor: Executor,
        nursery: trio.Nursery,
        attended: bool,
    ) -> None:
        issuer = Issuer()
        self._extensions = Extensions(settings.extensions, policy.fence.project, issuer, executor, nursery)
        saved = SavedRules(settings.folders.state, settings.project)
        self.approver = Approver(policy, journal, client, self._extensions, saved, attended)
        self.verify, self.redeem = issuer.verify, issuer.redeem  # For the sandbox.
        self.servers = ServerGate(self.approver, issuer, ToolPins(settings.folders.state, settings.project))
        self.gate = Gate(settings.cwd, self.approver, issuer, executor, journal.redactor)  # For the tools.

    async def close(self) -> None:
        await self._extensions.close()
