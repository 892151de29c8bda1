"""What the engine needs of whoever drives it. The interface, `run` and `exec` differ only in this."""

from msgspec import Struct

from moh.policy.actions import Action
from moh.policy.verdicts import Verdict
from moh.supervisor.conversations.events import Event
from moh.supervisor.terminal import tell_at_exit


class Proposal(Struct, frozen=True):
    """A plan that the model hands in. `Once` accepts it, and `No` sends it back."""

    text: str

    def __str__(self) -> str:
        return f"plan:{self.text}"


class Question(Struct, frozen=True):
    """What the person is asked. Every text in it is untrusted."""

    action: Action | Proposal
    verdict: Verdict  # Why it asks, and which parts of a command.
    always: tuple[str, ...] = ()  # The rules that `a` would add. With none, `a` is not offered.
    editable: str | None = None  # The text that `e` edits: a command, a file's new content or an address.
    resolved: str | None = None  # A file's real path.
    diff: str | None = None  # Unified, for a write or an edit.
    detail: str | None = None  # What else the person should know, such as the element that a click lands on.
    effect: str | None = None  # What a running command "wants to" do. Its call waits for the answer.
    saves: tuple[str, ...] = ()  # The rules that `s` would save. With none, `s` is not offered.
    subagent: str | None = None  # Whose step it is about.


class Once(Struct, frozen=True):
    pass


class Always(Struct, frozen=True):
    pass


class Save(Struct, frozen=True):
    """As `Always`, and saves the question's `saves` for the project."""


class Inspect(Struct, frozen=True):
    """Adds the rule `inspect`. Only for a question whose verdict has `under_inspect`."""


class Edited(Struct, frozen=True):
    text: str


class No(Struct, frozen=True):
    reason: str = "the person said no"


Answer = Once | Always | Save | Inspect | Edited | No


class Client:
    """A subclass overrides `answer`, and the methods for whatever it shows."""

    async def answer(self, question: Question) -> Answer:
        """Called for one question at a time, also between turns. It is cancelled if its step ends first."""
        raise NotImplementedError

    def has_message(self) -> bool:
        """Whether the person has sent a message that the model has not seen. No further call starts while they have."""
        return False

    def take_message(self) -> str | None:
        """The next such message. With None while one waits, the turn ends: other work of theirs comes before it."""
        return None

    async def may_go_on(self, steps: int) -> bool:
        """Whether a turn that has reached its limit, after so many steps, gets as many again."""
        return False

    def show_event(self, event: Event, line: bytes) -> None:
        """An event, after it was saved as this JSON line."""

    def show_text(self, text: str) -> None:
        """More of the model's reply. A `retry` or `fallback` event voids what came before."""

    def show_reasoning(self, text: str) -> None:
        """More of the model's reasoning, which is not logged."""

    def show_output(self, call_id: str, text: str) -> None:
        """More of a running command's output. Under a flood, parts are skipped."""

    def show_last_hash(self, digest: str) -> None:
        """The log has ended with the line that has this hash."""
        tell_at_exit(f"moh: last hash {digest}")
