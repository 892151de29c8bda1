"""Answering a server's jail.

Guarantees: a server connects only to its own address and to what its `sandbox.net` names, and never past a deny or an
extension. Nobody is asked on its behalf: a secret file is kept back, and an `ask` rule counts as a deny.
Does not: hold it to those hosts while it is installed, or end a connection that it opened then.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from moh.policy.actions import Connect
from moh.policy.judge import Policy
from moh.policy.patterns import Hosts
from moh.policy.rules import Effect, Origin, Rule, parse_rule
from moh.policy.verdicts import Decision, Level, Verdict
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox.jail import Jail
from moh.supervisor.sandbox.monitor import Monitor
from moh.worker.protocol.control import Attempt, Dial, Listening, Miss, Permit

if TYPE_CHECKING:
    from moh.supervisor.secrets.edge import Edge


class ServerMonitor(Monitor):
    def __init__(
        self, main: Monitor, edge: "Edge | None", server: str, hosts: Iterable[str], *, installs: bool
    ) -> None:
        """With `installs`, it may connect wherever commands may without a question."""
        super().__init__(main._approver, main._journal, main._client, main._nursery, edge)
        self.installs = installs
        self.has_dialled = False
        self._key = f"mcpServers.{server}.sandbox"
        self._allows = [parse_rule(f"net:{host}", Effect.ALLOW, self._key, Origin.USER) for host in hosts]

    def blocked(self, step: Step, what: str, remedy: str) -> None:
        if remedy == Miss.REFUSED:
            if step.call_id:  # As they start, programs look in many places that they can do without.
                self._tell(step, f"reading {what}", f"name it under {self._key}.read")
        elif what.endswith("outside the sandbox's fence"):
            self._tell(step, what.rpartition(":")[0], f"name the path under {self._key}, in `read` or `write`")
        elif remedy != Miss.ABSENT:
            self._tell(step, what, remedy)

    async def attempt(self, step: Step, attempt: Attempt) -> Permit:
        """For a secret or protected file."""
        if attempt.is_dropped:  # It waits to be ended.
            return await super().attempt(step, attempt)
        return self._refuse(step, attempt)

    def listening(self, jail: Jail, step: Step, report: Listening) -> None:
        """Its ports are opened to nobody else."""
        self._approver.own_ports.add(report.port)
        self._listeners[report.inode] = ""

    async def dial(self, step: Step, dial: Dial) -> Permit:
        if dial.listeners and all(inode in self._listeners for inode in dial.listeners):
            return Permit(dial.id, allowed=True)
        self.has_dialled = True
        action, policy = Connect(dial.host, dial.port, dial.address), self._approver.policy

        def judged(rules: Iterable[Rule], port: int | None = dial.port) -> Verdict:
            return Policy(rules, Level.NORMAL, policy.fence).judge(replace(action, port=port), {})

        # A look-up has no port, and is named if its host is named with any.
        ports = [dial.port] if dial.port is not None else [cast(Hosts, rule.pattern).port for rule in self._allows]
        own = (judged(self._allows, port) for port in ports)
        is_named = any(verdict.decision is Decision.ALLOW and verdict.rule for verdict in own)
        usual = judged(policy.rules)  # Without the server's own hosts, which open a private address but lift no deny.
        if usual.rule and usual.decision is not Decision.ALLOW:
            self._tell(step, str(action), f"change the rule `{usual.rule}` ({usual.source})")
        elif is_named or (self.installs and usual.decision is Decision.ALLOW):
            return await super().dial(step, dial)
        else:
            self._tell(step, str(action), f'add "{str(action).removeprefix("net:")}" to {self._key}.net')
        return Permit(dial.id, allowed=False)
