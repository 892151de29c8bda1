"""Clearing what is done to a file, so that it happens to the file, and the content, that the person was shown."""

from collections.abc import Callable

import trio
from msgspec.structs import replace

from moh.policy.actions import FileAccess, PathFact
from moh.supervisor.conversations.redaction import REDACTED, Redactor
from moh.supervisor.gate.approval import Approval, Approver, showing
from moh.supervisor.gate.clearance import Clearance, Executor, Issuer
from moh.supervisor.gate.client import Question
from moh.supervisor.gate.facts import fact, facts_for, judge
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import ABSENT, UNREADABLE, ChangeFile, Preview, Replace

KnownVersion = Callable[[str], str | None]  # Given a resolved path, the version of it that the model has seen.

_PREVIEW_SECONDS = 120
_OVERWRITES = "This file exists, but moh may not read it. All that is in it now will be lost."
_READS_FIRST = "To change it, moh must read it first."
_CHANGED = "Asked again: the file changed after the last diff was shown."


def refuse_folder(path: str) -> None:
    if path.endswith("/"):
        raise StepFailed("the path names a folder, not a regular file")


async def approve_file(
    approver: Approver,
    step: Step,
    action: FileAccess,
    file: PathFact,
    detail: str | None = None,
    ask_because: str | None = None,
) -> Approval:
    """Approves the action only if its path still resolves to `file`, which is what a question shows."""
    annotate = showing(resolved=file.resolved, detail=detail)
    approval = await approver.approve(step, action, annotate, ask_because=ask_because)
    if approval.facts[action.path].resolved != file.resolved:
        raise StepFailed("a link on the path changed meanwhile. Try again")
    return approval


class FileChange:
    """A write or an edit on its way through the gate."""

    def __init__(
        self,
        approver: Approver,
        issuer: Issuer,
        executor: Executor,
        redactor: Redactor,
        step: Step,
        action: FileAccess,
        change: str | Replace,
    ) -> None:
        self._approver, self._issuer, self._executor, self._redactor = approver, issuer, executor, redactor
        self._step, self._action, self._change = step, action, change
        self._shown: ChangeFile | None = None  # The request that does just what the question's diff showed.
        self._failure: StepFailed | None = None  # Found by the preview, and told to the model only after a yes.
        self._again = False

    async def clear(self, known: KnownVersion, again: bool) -> Clearance[ChangeFile]:
        """If no diff was shown, a write replaces only content that the model has seen."""
        refuse_folder(self._action.path)
        change, self._again = self._change, again
        details = {"content": change} if isinstance(change, str) else {"oldText": change.old, "newText": change.new}
        while True:
            self._shown = self._failure = None
            approval = await self._approver.approve(self._step, self._action, self._with_diff, details=details)
            if self._failure:
                raise self._failure
            path = approval.facts[self._action.path].resolved
            version = (known(path) or ABSENT) if isinstance(change, str) else None  # An edit names what it replaces.
            request = self._shown or ChangeFile(path, change, model_version=version)
            if request.path == path:
                return self._issuer.issue(Clearance(self._step, request, approval.grants))
            self._again = True  # A link on the path changed while the person looked.

    async def _with_diff(self, question: Question) -> Question:
        change, policy = self._change, self._approver.policy
        file = fact(policy, self._action.path)
        facts = facts_for(policy, self._action, self._approver.secret_answers(self._step).opened)
        if policy.judge(self._action, facts).secret_files:  # The diff needs a read, which has had no yes so far.
            return replace(question, resolved=file.resolved, detail=_READS_FIRST)
        question = replace(question, resolved=file.resolved, editable=change if isinstance(change, str) else change.new)
        grants = tuple(FileAccess("read", grant.path) for grant in judge(policy, self._action).grants)
        try:
            preview = await self._preview(file.resolved, grants)
        except StepFailed as failure:
            if not grants or isinstance(change, str):
                raise  # There is nothing to ask about.
            # Outside the fence, the model may not learn without a yes even whether a text is in the file.
            self._failure = failure
            return replace(question, detail=f"The edit will fail: {failure}.")
        if self._replaces_key_with_marker(preview.diff):
            self._failure = StepFailed(f"nothing was written, as {REDACTED} would take the place of a key")
            if not grants:
                raise self._failure
            return replace(question, detail=f"It will fail: {self._failure}.")
        unreadable = file.exists and preview.version in (ABSENT, UNREADABLE)
        self._shown = ChangeFile(file.resolved, change, previewed_version=None if unreadable else preview.version)
        notes = [note for note, applies in ((_CHANGED, self._again), (_OVERWRITES, unreadable)) if applies]
        return replace(question, diff=preview.diff, detail="\n".join(notes) or None)

    async def _preview(self, path: str, grants: tuple[FileAccess, ...]) -> Preview:
        """The one request that is sent before a yes. It changes nothing, and its diff goes only to the person."""
        # A write does not need to read the file, so a blocked read is not worth a report.
        step = self._approver.quiet_step(self._step) if isinstance(self._change, str) else self._step
        clearance = self._issuer.issue(Clearance(step, ChangeFile(path, self._change, preview=True), grants))
        with trio.fail_after(_PREVIEW_SECONDS):
            return await self._executor.run(clearance, Preview)

    def _replaces_key_with_marker(self, diff: str) -> bool:
        """The person could not tell from the diff, where the key is shown as the marker too."""
        removed, added = ("\n".join(line for line in diff.split("\n") if line.startswith(sign)) for sign in "-+")
        return self._redactor.finds(removed) and not self._redactor.finds(added) and REDACTED in added
