"""Subagents: each has a history and a loop of its own, and shares the conversation's gate, jails, model and log.

There is one policy for all, so a subagent has no rules of its own that could allow more.
"""

from msgspec.structs import replace

from moh.supervisor.agent.dispatch import ToolDispatcher
from moh.supervisor.agent.loop import Agent
from moh.supervisor.agent.tools.tool import ToolOutput
from moh.supervisor.conversations.changes import notes_for_model
from moh.supervisor.conversations.events import PLAN, TASK, TODO, AssistantMessage, SubagentStarted, UserMessage
from moh.supervisor.conversations.journal import Journal, SubagentJournal
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.errors import Failure
from moh.supervisor.gate.approval import Approver
from moh.supervisor.gate.client import Client
from moh.supervisor.gate.step import Step
from moh.supervisor.settings.values import Settings

LONGEST_ANSWER = 20_000  # Characters.
_ROLE = """\
# You are a subagent
Another agent gave you the task below, and others may be working in the project beside you. You cannot ask it or the \
person anything. Only your last message reaches it: make that a complete, brief report."""
_LOOKING = " You may only read and inspect. Any change is refused."


class _Unseen(Client):
    """Shows nothing, and takes no message: one from the person ends the subagent's work, and goes to its parent."""

    def __init__(self, parents: Client) -> None:
        self._parents = parents

    def has_message(self) -> bool:
        return self._parents.has_message()


class Subagents:
    def __init__(
        self,
        parent: Agent,
        settings: Settings,
        journal: Journal,
        dispatcher: ToolDispatcher,
        client: Client,
        approver: Approver,
    ) -> None:
        self._parent, self._settings, self._journal = parent, settings, journal
        self._dispatcher, self._client, self._approver = dispatcher, _Unseen(client), approver

    async def run(self, step: Step, description: str, prompt: str, read_only: bool) -> ToolOutput:
        """`step` is the parent's call."""
        history = self._journal.history
        number = history.subagents_started + 1
        read_only = read_only or step.looking is not None
        start = self._journal.add(SubagentStarted(step.call_id or "", number, description, read_only))
        progress, journal = history.subagents[number], SubagentJournal(self._journal, number)
        journal.record(UserMessage(prompt))  # Not the person's, so it attaches no file and no skill.
        steps: list[Step] = []
        try:
            finished = await self._agent(start, journal).work(self._parent.max_iterations, steps)
        except LogFailure:
            raise
        except Failure as failure:
            return ToolOutput(progress.cut_off(str(failure).rstrip(".")), "error")
        finally:
            step.remedies += [remedy for each in steps for remedy in each.remedies]
            step.changes += notes_for_model(progress.changed)
        last = journal.history.messages[-1]
        if not finished:
            return ToolOutput(progress.cut_off(f"it reached {self._parent.max_iterations} steps"), "error")
        if not isinstance(last, AssistantMessage):
            return ToolOutput(progress.cut_off("the person sent a message"), "interrupted")
        if len(last.text) > LONGEST_ANSWER:
            step.note(f"Its answer was cut after {LONGEST_ANSWER:,} characters.")
        return ToolOutput(last.text[:LONGEST_ANSWER])

    def _agent(self, start: SubagentStarted, journal: SubagentJournal) -> Agent:
        dispatcher = self._dispatcher.for_subagent(start, journal)
        agent = Agent(self._settings, journal, dispatcher, self._client, self._approver)
        agent.models, agent.effort = self._parent.models, self._parent.effort
        agent.tools = self._parent.tools.without(TASK, PLAN, TODO)
        agent.briefing.role = _ROLE + _LOOKING if start.read_only else _ROLE
        return agent


def parent_agent(
    settings: Settings, journal: Journal, dispatcher: ToolDispatcher, client: Client, approver: Approver
) -> Agent:
    """An agent that can start subagents."""
    agent = Agent(settings, journal, dispatcher, client, approver)
    subagents = Subagents(agent, settings, journal, dispatcher, client, approver)
    dispatcher.context = replace(dispatcher.context, delegate=subagents.run)
    return agent
