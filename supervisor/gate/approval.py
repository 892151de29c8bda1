"""Deciding whether an action may happen: the rules, then the extensions, then the person.

Guarantees: `approve` returns only after its verdict is in the log. An extension can add a question or a refusal, and
nothing else. With nobody to answer, a question is a refusal.
Does not: let anything reach a worker. That takes a clearance, which `gate.py` issues once this has approved.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import trio
from msgspec import Struct
from msgspec.structs import replace

from moh.policy.actions import Action, Browse, Connect, Fetch, FileAccess, PathFact, ShellCommand
from moh.policy.fence import Fence
from moh.policy.judge import Policy
from moh.policy.looking import narrowed
from moh.policy.rules import INSPECT, Effect, Origin, Rule, parse_rule
from moh.policy.urls import parse_url
from moh.policy.verdicts import Decision, Level, Verdict
from moh.supervisor.conversations.events import (
    EDITED,
    Notice,
    PermissionDenied,
    PermissionGranted,
    PermissionRequested,
    PlanningChanged,
    RulesSaved,
)
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Always, Answer, Client, Edited, Inspect, No, Once, Proposal, Question, Save
from moh.supervisor.gate.extensions import Extensions
from moh.supervisor.gate.facts import facts_for, judge
from moh.supervisor.gate.step import Step
from moh.supervisor.settings.saved import SavedRules, can_be_saved, saved_rule

Annotate = Callable[[Question], Awaitable[Question]]


class Refused(Exception):
    """The message is for the model."""


class Rewritten(Exception):
    """The person edited the action. The edited one has to pass the gate from the start."""

    def __init__(self, text: str) -> None:
        self.text = text


class Approval(Struct, frozen=True):
    facts: Mapping[str, PathFact]  # The very ones that were judged.
    grants: tuple[FileAccess, ...]
    asked: bool  # The person was asked, and said yes.
    under_inspect: bool = False  # The command must be held to that rule.


class SecretAnswers(Struct):
    """The secret files that one step has been asked about."""

    opened: set[str] = set()
    refused: set[str] = set()


def conversation_rule(text: str) -> Rule:
    return parse_rule(text, Effect.ALLOW, "conversation", Origin.CONVERSATION)


def showing(**fields: str | None) -> Annotate:
    """Sets these fields of each question."""

    async def annotate(question: Question) -> Question:
        return replace(question, **fields)

    return annotate


class Approver:
    def __init__(
        self,
        policy: Policy,
        journal: Journal,
        client: Client,
        extensions: Extensions,
        store: SavedRules,
        attended: bool,
    ) -> None:
        self.policy, self._journal, self._client, self._extensions = policy, journal, client, extensions
        self._store, self.attended = store, attended
        self.newly_saved: list[Rule] = []  # Since the settings were read.
        self.has_narrowed = False  # Some step has been held to only looking.
        self.own_ports: set[int] = set()  # Where the conversation's own servers have listened.
        self._one_question = trio.StrictFIFOLock()
        self._secret_answers: WeakKeyDictionary[Step, SecretAnswers] = WeakKeyDictionary()

    def secret_answers(self, step: Step) -> SecretAnswers:
        return self._secret_answers.setdefault(step, SecretAnswers())

    def quiet_step(self, step: Step) -> Step:
        """For a part of this step that expects to have calls blocked. It may read the same secret files."""
        quiet = Step(step.call_id, quiet=True)
        quiet.subagent, quiet.looking = step.subagent, step.looking
        self._secret_answers[quiet] = self.secret_answers(step)
        return quiet

    def set_level(self, level: Level) -> None:
        self.policy = Policy(self.policy.rules, level, self.policy.fence)

    def set_fence(self, fence: Fence) -> None:
        if fence != self.policy.fence:
            self.policy = Policy(self.policy.rules, self.policy.level, fence)

    @property
    def has_unsaved_inspect(self) -> bool:
        """Whether the person added `inspect` with `i`, and has not saved it."""
        return conversation_rule(INSPECT) in self.policy.rules

    def save(self, texts: tuple[str, ...]) -> None:
        """Keeps rules of this conversation for the project. If that fails, a notice says so."""
        try:
            self._store.add(texts)
        except Failure as failure:
            self._journal.record(Notice(f"{', '.join(texts)} will last only for this conversation: {failure}"))
            return
        self._journal.record(RulesSaved(texts))
        saved = [saved_rule(text) for text in texts]
        self.newly_saved += saved
        others = (rule for rule in self.policy.rules if not (rule.origin is Origin.CONVERSATION and rule.text in texts))
        self.policy = Policy((*others, *saved), self.policy.level, self.policy.fence)

    def policy_with(self, allows: Sequence[Rule]) -> Policy:
        return Policy((*self.policy.rules, *allows), self.policy.level, self.policy.fence) if allows else self.policy

    def verdict(self, action: Action, facts: Mapping[str, PathFact], allows: Sequence[Rule] = ()) -> Verdict:
        """What the rules say. Nobody is asked, and nothing is logged."""
        own_server = False
        if isinstance(action, Fetch | Browse):
            with suppress(ValueError):  # This only spares the address a refusal. Who listens is judged at the socket.
                own_server = parse_url(action.url).port in self.own_ports
        return self.policy_with(allows).judge(action, facts, own_server=own_server)

    async def approve(
        self,
        step: Step,
        action: Action,
        annotate: Annotate | None = None,
        *,
        details: Mapping[str, object] | None = None,
        ask_because: str | None = None,
        allows: Sequence[Rule] = (),
    ) -> Approval:
        """Raises Refused or Rewritten, unless the action may happen.

        `annotate` adds to a question what the person should see, and `details` are for extensions.
        With `ask_because`, the person is asked even where a rule allows the action.
        `allows` are rules that hold only in the jail that acts, as an MCP server's own hosts do.
        """
        while True:
            policy, facts = self.policy, facts_for(self.policy, action, self.secret_answers(step).opened)
            verdict = self.verdict(action, facts, allows)
            if step.looking:
                self.has_narrowed = True
                verdict = narrowed(verdict, action, policy.rules, step.looking)
            if verdict.decision is Decision.DENY:
                raise self.refuse(step, action, verdict)
            if ask_because:
                reason = f"{ask_because}, and {verdict.reason}" if verdict.secret_files else ask_because
                asking = Verdict(Decision.ASK, None, "limit", reason, grants=verdict.grants)
                verdict = replace(asking, secret_files=verdict.secret_files)
            objections = await self._extensions.consult(action, facts, details)
            for each in objections:
                if each.decision is Decision.DENY:
                    raise self.refuse(step, action, each)
                if policy.level is Level.YOLO:
                    raise self.refuse(step, action, replace(each, reason=f"{each.reason} (YOLO asks nothing)"))
            if asked := bool(objections) or verdict.decision is Decision.ASK:
                async with self._one_question:
                    if self.policy is not policy:  # An earlier answer, or a new level, may settle it.
                        continue
                    for each in objections:  # An extension's question takes only yes or no.
                        question = await self._annotated(Question(action, each), annotate)
                        await self._ask(step, replace(question, editable=None))
                    if verdict.decision is Decision.ASK:
                        question = Question(action, verdict, verdict.remedies)
                        if isinstance(await self._ask(step, await self._annotated(question, annotate)), Inspect):
                            return Approval(facts, (), asked, under_inspect=True)
            if verdict.decision is Decision.ALLOW:
                if self.policy.level is not policy.level:
                    continue
                self._grant(step, action, verdict)
            step.approved_asks.update(verdict.asks)
            if verdict.secret_files and verdict.decision is Decision.ASK:
                self.secret_answers(step).opened.update(verdict.secret_files)
                if isinstance(action, FileAccess) and action.tool != "read":  # The change itself is still to be judged.
                    continue
            if isinstance(action, Fetch | Browse):
                self._approve_connection_to(step, action.url)
            return Approval(facts, verdict.grants, asked, verdict.under_inspect and verdict.decision is Decision.ALLOW)

    async def approve_running(
        self, step: Step, command: ShellCommand, ask: Callable[[Verdict], Question | None]
    ) -> None:
        """For a command whose call waits. Raises Refused, unless it may go on as an approved command.

        `ask` makes the question from the command's verdict without `inspect`. It gives none if that verdict suffices.
        """
        async with self._one_question:
            verdict = judge(self.policy.without_inspect(), command)
            if question := ask(verdict):
                if step.is_job:
                    question = replace(question, detail="It runs as a background job.")
                await self._ask(step, question)
            else:
                self._grant(step, command, verdict)

    async def accept_plan(self, step: Step, text: str) -> bool:
        """Whether the person accepted it, which ends planning. False with nobody to ask. Raises Refused at a no."""
        if not self.attended:
            return False
        verdict = Verdict(Decision.ASK, None, "plan", f"after a yes the work goes on at the level {self.policy.level}")
        async with self._one_question:
            answer = await self._client.answer(Question(Proposal(text), verdict))
        if not isinstance(answer, Once):
            step.declined = True
            reason = answer.reason if isinstance(answer, No) else No().reason
            raise Refused(f"{reason}\nYou may still only look. Hand in a better plan, or ask what they want.")
        self._journal.record(PlanningChanged(planning=False))
        return True

    def _grant(self, step: Step, action: Action, verdict: Verdict) -> None:
        self._journal.record(PermissionGranted(step.call_id, str(action), verdict.rule, verdict.source, verdict.reason))

    def _approve_connection_to(self, step: Step, address: str) -> None:
        """A yes to a page covers its connection, so nobody is asked twice. Extensions must still be consulted."""
        with suppress(ValueError):  # A blank page has no host.
            url = parse_url(address)
            if not self._extensions and self.verdict(Connect(url.host, url.port), {}).decision is Decision.ASK:
                step.connections[url.host, url.port, Decision.ASK] = True

    def refuse(self, step: Step, action: Action | Proposal, verdict: Verdict, effect: str | None = None) -> Refused:
        step.remedies += [remedy for remedy in verdict.remedies if remedy not in step.remedies]
        self._journal.record(
            PermissionDenied(
                step.call_id, str(action), verdict.rule, verdict.source, verdict.reason, verdict.remedies, effect
            )
        )
        rule = f" [rule {verdict.rule}, from {verdict.source}]" if verdict.rule else ""
        remedy = f" It would be allowed by: {', '.join(verdict.remedies)}." if verdict.remedies else ""
        return Refused(f"{verdict.reason}{rule}.{remedy}")

    async def _annotated(self, question: Question, annotate: Annotate | None) -> Question:
        return await annotate(question) if annotate and self.attended else question

    async def _ask(self, step: Step, question: Question) -> Answer:
        call_id, action, verdict = step.call_id, question.action, question.verdict
        if question.always and can_be_saved(question.always) and not verdict.secret_files:
            also = (INSPECT,) if self.has_unsaved_inspect else ()
            question = replace(question, saves=question.always + also)
        self._journal.record(
            PermissionRequested(call_id, str(action), verdict.rule, verdict.source, verdict.reason, question.effect)
        )
        answer = await self._client.answer(replace(question, subagent=step.subagent))
        if isinstance(answer, Inspect) and not verdict.under_inspect:
            answer = No("`inspect` cannot allow this")
        if isinstance(answer, No):
            step.declined = self.attended
            source, remedies = ("person", ()) if self.attended else (verdict.source, verdict.advice)
            denial = Verdict(Decision.DENY, verdict.rule, source, answer.reason, remedies)
            if question.effect and verdict.secret_files:  # Only the read is refused, and the command goes on.
                refusal = self.refuse(step, FileAccess("read", verdict.secret_files[0]), denial)
            else:
                refusal = self.refuse(step, action, denial, question.effect)
            raise Refused(f"{refusal} It was asked because {verdict.reason}.")
        if isinstance(answer, Edited):
            self._journal.record(PermissionDenied(call_id, str(action), None, "person", EDITED))
            raise Rewritten(answer.text)
        remembered = question.always if isinstance(answer, Always | Save) else ()
        if isinstance(answer, Inspect):
            remembered = (INSPECT,)
        self._journal.record(PermissionGranted(call_id, str(action), None, "person", "the person said yes", remembered))
        if remembered:
            self.policy = self.policy_with([*map(conversation_rule, remembered)])
        if isinstance(answer, Save) and question.saves:
            self.save(question.saves)
        return answer
