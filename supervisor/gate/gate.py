"""The gate: a request goes in, and the clearance to send that request comes out.

Guarantees: the action that is judged, and what a question shows of it, are worked out here from the request. A
cleared request names a file by the resolved path that was judged. A change whose diff was shown is cleared only for
the content that the diff was made from.
Does not: trust a tool with any of this. Each method raises Refused or Rewritten unless the request may be sent.
"""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from moh.policy.actions import Fetch, FileAccess, ShellCommand
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.gate.approval import Approver, showing
from moh.supervisor.gate.browser import Browsing, Operation
from moh.supervisor.gate.clearance import Clearance, Executor, Issuer
from moh.supervisor.gate.client import Question
from moh.supervisor.gate.facts import absolute, fact, judge
from moh.supervisor.gate.files import FileChange, KnownVersion, approve_file
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import ChangeFile, FetchPage, Operated, ReadFile, Replace, RunShell, Search, WriteBytes

Reading = TypeVar("Reading", ReadFile, Search)


class Gate:
    """What tools are given. `wiring.py` has the rest."""

    def __init__(self, cwd: str, approver: Approver, issuer: Issuer, executor: Executor, redactor: Redactor) -> None:
        self._cwd, self._approver, self._issuer = cwd, approver, issuer
        self._executor, self._redactor = executor, redactor

    def _absolute(self, path: str) -> str:
        return absolute(path, self._cwd, self._approver.policy.fence.home)

    async def clear_command(
        self, step: Step, command: str, paths: Sequence[str] = (), *, background: bool = False
    ) -> Clearance[RunShell]:
        """`paths` are those outside the fence, or protected, that the command must write; or with `read:`, read."""

        async def with_command(question: Question) -> Question:
            resolved = next((grant.path for grant in question.verdict.grants), None)
            who = "This background job" if background else "This command"
            may = "read" if str(question.action).startswith("read:") else "read and change"
            detail = f"{who} may {may} the path, and all under it:\n{command}"
            return replace(question, always=(), resolved=resolved, detail=detail)

        approve, action = self._approver.approve, ShellCommand(command, self._cwd)
        approval = await approve(step, action, showing(editable=command))
        grants, step.command = approval.grants, action
        for path in paths:
            access = FileAccess(
                "read" if path.startswith("read:") else "write", self._absolute(path.removeprefix("read:"))
            )
            grants += (await approve(step, access, with_command)).grants
        if step.looking:  # Whatever the answer was, and whatever the rules let a command change.
            step.is_inspected = True
            return self._issuer.issue(Clearance(step, RunShell(command, inspect=True), grants, change_rules=()))
        if not approval.under_inspect:
            return self._issuer.issue(Clearance(step, RunShell(command), grants))
        step.is_inspected = True
        rules = tuple(rule for rule in self._approver.policy.rules if rule.tool in ("write", "edit"))
        return self._issuer.issue(Clearance(step, RunShell(command, inspect=True), grants, change_rules=rules))

    async def clear_read(self, step: Step, request: Reading) -> Clearance[Reading]:
        action = FileAccess("read", self._absolute(request.path))
        file = fact(self._approver.policy, action.path)
        if isinstance(request, Search) and (asks := judge(self._approver.policy, action).asks):  # A yes would not help.
            raise StepFailed(f"a search skips what `{asks[0]}` asks about. Use the read tool, or bash")
        approval = await approve_file(self._approver, step, action, file)
        if isinstance(request, Search):  # It counts the files that it may not read, and must not name them.
            step = self._approver.quiet_step(step)
        return self._issuer.issue(Clearance(step, replace(request, path=file.resolved), approval.grants))

    async def clear_change(
        self, step: Step, path: str, change: str | Replace, known: KnownVersion, *, again: bool = False
    ) -> Clearance[ChangeFile]:
        """`change` is a file's whole content, or an edit. With `again`, the file changed after its diff was shown."""
        action = FileAccess("write" if isinstance(change, str) else "edit", self._absolute(path))
        pending = FileChange(self._approver, self._issuer, self._executor, self._redactor, step, action, change)
        return await pending.clear(known, again)

    async def clear_fetch(self, step: Step, url: str, redirected_from: str | None = None) -> Clearance[FetchPage]:
        detail = f"{redirected_from} redirected here." if redirected_from else None
        await self._approver.approve(step, Fetch(url), showing(editable=url, detail=detail))
        return self._issuer.issue(Clearance(step, FetchPage(url)))

    async def browse(
        self, step: Step, operation: Operation, known: KnownVersion
    ) -> tuple[Operated, Clearance[WriteBytes] | None]:
        """Clears the operation and carries it out. Also returns the clearance to save a download or a screenshot."""
        path = None if operation.path is None else self._absolute(operation.path)
        return await Browsing(self._approver, self._issuer, self._executor, step, operation, path).perform(known)
