"""Answering the jails: their connections pass the gate, and what they block is logged and told to the model."""

import socket
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import trio

from moh.policy.actions import Connect, Publish
from moh.policy.addresses import Scope, contains, network, scope_of
from moh.policy.rules import Effect, Rule
from moh.policy.secrets import Site
from moh.policy.verdicts import Decision
from moh.supervisor import proxies
from moh.supervisor.conversations.changes import notes_for_model
from moh.supervisor.conversations.events import Blocked, Contacted, FilesChanged, Notice, ProgramStarted
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.gate import effects
from moh.supervisor.gate.approval import Annotate, Approver, Refused
from moh.supervisor.gate.client import Client, Question
from moh.supervisor.gate.secret_reads import unasked_block
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jail import Jail
from moh.supervisor.sandbox.undo import changed_files, shown
from moh.supervisor.sandbox.withheld import Withheld, block_of
from moh.worker.protocol.control import (
    MAX_AUDITED_ARGUMENTS,
    MAX_AUDITED_LENGTH,
    Attempt,
    ChangeReport,
    Dial,
    Expose,
    Handover,
    Listening,
    Miss,
    Permit,
    Starting,
)
from moh.worker.protocol.plan import Plan

if TYPE_CHECKING:
    from moh.supervisor.secrets.edge import Edge

_SETTLE_SECONDS = 1  # A server that is gone by then is not worth a question.


def _is_loopback(dial: Dial) -> bool:
    with suppress(ValueError):
        return scope_of(dial.address or "") is Scope.LOOPBACK
    return False


def _proxy_for(dial: Dial) -> str | None:
    """The proxy that curl would choose, with port 80 taken as http and any other as https. A look-up gets any."""
    if _is_loopback(dial):
        return None
    variables = proxies.for_host(dial.host if dial.port is None else f"{dial.host}:{dial.port}")
    for entry in variables.get("no", "").split(","):
        with suppress(ValueError):  # Not a range of addresses.
            if dial.address and contains(network(entry.strip()), network(dial.address)):
                return None
    schemes = {None: ("https", "http"), 80: ("http",)}.get(dial.port, ("https",))
    return next((variables[scheme] for scheme in (*schemes, "all") if scheme in variables), None)


class Monitor:
    def __init__(
        self, approver: Approver, journal: Journal, client: Client, nursery: trio.Nursery, edge: "Edge | None"
    ) -> None:
        self._edge, self._withheld = edge, Withheld()
        self._approver, self._journal, self._client, self._nursery = approver, journal, client, nursery
        self._allows: list[Rule] = []  # Those that hold only in its own jails.
        self._listeners: dict[int, str] = {}  # The call that made each of the jails' listening sockets, by inode.
        self._exposed: dict[tuple[int, bool], bool] = {}  # Answers, by port and by whether it took a question.
        self._publishing: defaultdict[int, trio.Lock] = defaultdict(trio.Lock)
        self._logged: WeakKeyDictionary[Step, set[str]] = WeakKeyDictionary()  # The hosts that each step has on record.

    def output(self, step: Step, text: str) -> None:
        if step.call_id and not step.is_job:
            self._client.show_output(step.call_id, text)

    def blocked(self, step: Step, what: str, remedy: str) -> None:
        if remedy not in (Miss.ABSENT, Miss.REFUSED):
            self._withheld.add_other_block(step, what)
            self._tell(step, what, remedy)
        elif remedy == Miss.REFUSED and (step.is_job or not step.command):  # There is no command's end to wait for.
            self._tell(step, *block_of(what, self._approver.policy.fence))
        else:
            self._withheld.add(step, what, Miss(remedy))

    def command_ended(self, step: Step, plan: Plan, text: str, code: int | None) -> None:
        """Tells what it was kept from. `code` is None if moh ended it."""
        for what, remedy in self._withheld.take(step, plan, text, code):
            self._tell(step, what, remedy)

    def _tell(self, step: Step, what: str, remedy: str) -> None:
        if step.is_refused:  # The note on why it was ended says all.
            return
        if "sandbox.sockets" in remedy and any(rule.effect is Effect.EXCEPT for rule in self._approver.policy.rules):
            remedy += ", if the system policy permits that socket"
        if step.note(f"The sandbox blocked this: {what}. To allow it, {remedy}."):
            with suppress(LogFailure):  # The step's result will meet the same failure, and end the turn.
                self._journal.record(Blocked(step.call_id, what, remedy))

    def starting(self, step: Step, report: Starting) -> None:
        """Raises WorkerLost, which ends the jail, rather than let programs run that are not on record."""
        arguments = tuple(map(self._shortened, report.arguments[:MAX_AUDITED_ARGUMENTS]))
        more = len(report.arguments) > MAX_AUDITED_ARGUMENTS
        try:
            self._journal.record(ProgramStarted(step.call_id, report.path, arguments, more))
        except LogFailure as failure:
            raise WorkerLost(str(failure)) from None

    def _shortened(self, argument: str) -> str:
        if len(argument) <= MAX_AUDITED_LENGTH:
            return argument
        return self._journal.redactor.hide_cut(argument[:MAX_AUDITED_LENGTH]) + "…"

    def changed(self, jail: Jail, step: Step, report: ChangeReport) -> None:
        project = jail.plan.fence.project
        files, unkept = changed_files(project, report.files), tuple(shown(project, path) for path in report.unkept)
        with suppress(LogFailure):  # The step's result will meet the same failure, and end the turn.
            saved = self._journal.add(FilesChanged(step.call_id, files, report.more, unkept, tuple(report.outside)))
            step.changes += notes_for_model(saved)

    async def dial(self, step: Step, dial: Dial) -> Permit:
        action, servers = Connect(dial.host, dial.port, dial.address), {self._listeners.get(i) for i in dial.listeners}
        if servers and None not in servers:
            return Permit(
                dial.id, servers == {step.call_id} or await self._passes_inspect(step, action, own_server=True)
            )
        decision = self._approver.verdict(action, {}, self._allows).decision
        if decision is not Decision.DENY:
            may_be_inspected = self._approver.policy.inspects or self._approver.has_narrowed
            if step.is_unknown and may_be_inspected and not self._is_named(action):
                return Permit(dial.id, dial.port is None, undecided=True)  # It may come from a command under that rule.
            if not await self._passes_inspect(step, action):
                return Permit(dial.id, allowed=False)
        if dial.port is None and decision is not Decision.DENY:  # The connection that follows is what is judged.
            proxy, undecided = _proxy_for(dial), decision is Decision.ASK
            allowed = bool(proxy) or undecided or self._record_contact(step, action)  # Only then is the name sent out.
            return Permit(dial.id, allowed, proxy, undecided)
        if decision is not Decision.ALLOW and not dial.listeners and _is_loopback(dial):
            return Permit(dial.id, allowed=False)  # A closed port, as while a server starts: nothing was blocked.
        # One answer covers the step's further connections to that host and port, until the rules change.
        key = (dial.host, dial.port, dial.address if decision is Decision.DENY else decision)
        if key not in step.connections:
            with step.asking(), suppress(LogFailure):
                async with step.judging:
                    if key not in step.connections and not step.is_overdue:
                        step.connections[key] = await self._approve_connection(step, action, decision)
                        if step.connections[key]:  # The grant names it.
                            self._logged.setdefault(step, set()).add(str(action))
        allowed = step.connections.get(key, False) and self._record_contact(step, action)
        return Permit(dial.id, allowed, _proxy_for(dial) if allowed else None)

    def hand_over(self, step: Step, report: Handover, ends: tuple[socket.socket, socket.socket]) -> None:
        if self._edge is None:
            raise WorkerLost("it spoke out of turn")
        site, tell = Site(report.host, report.port), partial(self.blocked, step)
        self._nursery.start_soon(self._edge.serve, ends, site, report.direct, self._approver.own_ports, tell)

    async def attempt(self, step: Step, attempt: Attempt) -> Permit:
        if attempt.is_dropped:
            effects.end_for_dropped_write(self._approver, step, attempt.subject)
            return Permit(attempt.id, allowed=False)
        if attempt.is_protected:
            return Permit(attempt.id, await effects.approve_protected(self._approver, step, attempt))
        effect = effects.of_attempt(self._approver, attempt)
        if not step.is_unknown and await effects.approve_effect(self._approver, step, effect):
            return Permit(attempt.id, allowed=True)
        return self._refuse(step, attempt)

    def _refuse(self, step: Step, attempt: Attempt) -> Permit:
        """The jail reports what it blocked, but for a secret file: only this side knows if the person was asked."""
        if attempt.is_secret and (block := unasked_block(self._approver, step, attempt)):
            self.blocked(step, *block)
        return Permit(attempt.id, allowed=False)

    async def _passes_inspect(self, step: Step, action: Connect, *, own_server: bool = False) -> bool:
        if not step.is_inspected or self._is_named(action, own_server=own_server):
            return True
        return await effects.approve_effect(self._approver, step, effects.of_connection(action))

    def _is_named(self, action: Connect, *, own_server: bool = False) -> bool:
        """Whether a `net` allow with a host covers it."""
        verdict = self._approver.policy_with(self._allows).judge(action, {}, own_server=own_server)
        return verdict.decision is Decision.ALLOW and ":" in (verdict.rule or "")

    def _record_contact(self, step: Step, action: Connect) -> bool:
        """Logs it, unless the step's log names it already. Returns whether it is on record."""
        logged = self._logged.setdefault(step, set())
        if str(action) not in logged:
            try:
                self._journal.record(Contacted(step.call_id, str(action).removeprefix("net:"), action.port is None))
            except LogFailure:
                return False
            logged.add(str(action))
        return True

    async def _approve_connection(self, step: Step, action: Connect, decision: Decision) -> bool:
        """The timeout is paused only while a person is asked, or a command could pause it by connecting in a loop."""
        with ExitStack() as pauses:

            async def before_asking(question: Question) -> Question:  # An extension may ask where no rule does.
                pauses.enter_context(step.timer_paused())
                return question

            if decision is Decision.ASK and self._approver.attended:  # It may have to wait behind another question.
                pauses.enter_context(step.timer_paused())
            return await self._approve(step, action, before_asking)

    async def _approve(self, step: Step, action: Connect | Publish, annotate: Annotate | None = None) -> bool:
        try:
            await self._approver.approve(step, action, annotate, allows=self._allows)
        except Refused as refusal:
            if isinstance(action, Publish):
                step.note(
                    f"Port {action.port} is not open to the person's own browser. You can still reach it at localhost."
                )
            else:
                step.note(f"The sandbox blocked {action}: {refusal}")
            return False
        return True

    def listening(self, jail: Jail, step: Step, report: Listening) -> None:
        self._approver.own_ports.add(report.port)
        step.serving.set()
        self._listeners[report.inode] = step.call_id or ""
        if step.call_id and not report.on_host:
            verdict = self._approver.verdict(Publish(report.port), {})
            asks = verdict.decision is Decision.ASK and self._approver.attended
            if (verdict.decision is Decision.ALLOW and verdict.rule) or (
                report.chosen and (asks or verdict.decision is Decision.ALLOW)
            ):
                self._nursery.start_soon(self._expose, jail, step, report, asks)

    async def _expose(self, jail: Jail, step: Step, report: Listening, asks: bool) -> None:
        port = report.port
        with suppress(LogFailure), step.asking():
            if asks and (port, asks) not in self._exposed:
                await trio.sleep(_SETTLE_SECONDS)
                if not (step.is_job or step.by_person):
                    return
            async with self._publishing[port]:  # A server may listen on two addresses.
                if (port, asks) not in self._exposed:
                    self._exposed[port, asks] = await self._approve(step, Publish(port))
                    if self._exposed[port, asks]:
                        self._journal.record(Notice(f"the server on port {port} is open at http://localhost:{port}/"))
            if self._exposed[port, asks]:
                await jail.tell(Expose(port, report.runner))
