"""The permission prompt: one open question, its keys, and the scrolling of what does not fit.

It guarantees that a yes comes only from a key that `TypingFilter` lets through, never from Enter or a paste, and
only after every row has been on the screen (an ordinary file's diff excepted, whose length is stated).
"""

import asyncio
from collections.abc import Callable
from enum import Enum
from time import monotonic

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, to_filter
from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.keys import Keys

from moh.supervisor.clients.interface import question_text
from moh.supervisor.clients.interface.draft import Draft
from moh.supervisor.clients.interface.editing import bind, bind_enter
from moh.supervisor.clients.interface.rows import BOLD, DIM, KEY, PLAIN, WARN, Row, clip, spelled, wrap
from moh.supervisor.clients.interface.screen import Screen, View
from moh.supervisor.clients.interface.typing_filter import SETTLE, SETTLE_MID_DRAFT, TypingFilter
from moh.supervisor.gate.client import Always, Answer, Edited, Inspect, No, Once, Question, Save

_BAR: Row = [(WARN, "┃ ")]
_FRAME_ROWS = 6  # The title, the draft, and four rows of space, one of which says what is out of sight.
_YES: dict[str, Answer] = {"y": Once(), "a": Always(), "s": Save(), "i": Inspect()}


class _Writing(Enum):
    EDIT = ("Edit it", "enter submits it to the gate again · alt+enter new line · esc back")
    REASON = ("No. What should the model do instead?", "enter refuses with these words · esc back")


class Prompt(View):
    layer = 2

    def __init__(
        self, screen: Screen, draft: Draft, question: Question, project: str, answer: Callable[[Answer], None]
    ) -> None:
        super().__init__(draft)
        self._screen, self._draft, self._question, self._project = screen, draft, question, project
        self.answer = answer
        self._filter = TypingFilter(lambda: draft.typed_at)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._writing: _Writing | None = None
        self._size = (0, 0)
        self._rows: list[Row] = []  # The rows that scroll.
        self._pinned: list[Row] = []  # The rows that stay in place below them.
        self._top = self._page = self._seen = 0
        self._read = self._too_soon = False
        self._choices = {"y": "yes, go on" if question.effect else "yes"}
        if question.always:
            self._choices["a"] = "always"
        if question.saves:
            self._choices["s"] = "save"
        if question.verdict.under_inspect:
            self._choices["i"] = "inspect"
        if question.editable is not None:
            self._choices["e"] = "edit"
        no_ends_it = question.effect and not question.verdict.secret_files
        self._choices["n"] = "no, end it (or esc)" if no_ends_it else "no (or esc)"
        self._explains = not question.verdict.source.startswith("extension ")
        self._bind()

    def _bind(self) -> None:
        writing = Condition(lambda: self._writing is not None)
        keys, asking = self.keys, ~writing
        bind_enter(keys, self._submit, writing)
        bind(keys, "escape", lambda: self._write(None), writing)
        bind(keys, "escape", lambda: self.answer(No()), asking)
        bind(keys, "enter c-j", lambda: None, asking)
        bind(keys, "tab", lambda: self._write(_Writing.REASON), asking & to_filter(self._explains))
        bind(keys, "up", lambda: self._scroll(-1), asking)
        bind(keys, "down", lambda: self._scroll(1), asking)
        bind(keys, "pageup", lambda: self._scroll(-self._page), asking)
        bind(keys, "pagedown", lambda: self._scroll(self._page), asking)
        bind(keys, "home", lambda: self._scroll(-len(self._rows)), asking)
        bind(keys, "end", lambda: self._scroll(len(self._rows)), asking)
        bind(keys, "backspace", self._filter.release, Condition(lambda: bool(self._filter.held)))
        keys.add(Keys.Any, filter=asking)(self._key)
        keys.add(Keys.BracketedPaste, filter=asking)(lambda event: self._type(event.data))

    def _later(self, name: str, seconds: float, action: Callable[[], None]) -> None:
        if timer := self._timers.get(name):
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, action)

    def _key(self, event: KeyPressEvent) -> None:
        key, now = event.data, monotonic()
        if key in self._choices and self._filter.hold(key, now):
            self._later("settle", SETTLE_MID_DRAFT if self._draft.text else SETTLE, self._settle)
        elif key == " " and self._page < len(self._rows) and not self._filter.typing(now) and not self._filter.held:
            self._scroll(self._page)
        elif key.isprintable():
            self._type(key)

    def _type(self, text: str) -> None:
        self._draft.paste(self._filter.release() + text)

    def _settle(self) -> None:
        held, key = self._filter.held, self._filter.settle()
        self._too_soon = held != key
        if key in _YES and self._unread():
            self._scroll(self._page)
        elif key in _YES:
            self.answer(_YES[key])
        elif key == "e":
            self._write(_Writing.EDIT)
        elif key == "n":
            self.answer(No())
        self._screen.app.invalidate()

    def _write(self, writing: _Writing | None) -> None:
        text = self._question.editable or "" if writing is _Writing.EDIT else ""
        self._writing, self.shows_buffer = writing, writing is not None
        self.buffer = Buffer(document=Document(text, 0 if "\n" in text else len(text))) if writing else self._draft
        self._filter.hide()
        self._screen.refocus()

    def _submit(self) -> None:
        text = self.buffer.text
        if self._writing is _Writing.REASON:
            self.answer(No(f"{No().reason}: {text.strip()}") if text.strip() else No())
        elif text == self._question.editable:
            self._write(None)
        else:
            self.answer(Edited(text))

    def hidden(self) -> None:
        self._filter.hide()

    def _unread(self) -> bool:
        return not self._read and (question_text.must_be_read(self._question) or not self._pinned)

    def _scroll(self, rows: int) -> None:
        furthest = len(self._rows) - self._page
        self._top = max(0, min(self._top + rows, furthest, self._seen if self._unread() else furthest))

    def _lay_out(self, width: int, room: int) -> None:
        self._rows = question_text.body(self._question, self._project, width)
        self._pinned = question_text.facts(self._question, self._project, width)
        if len(self._rows) + len(self._pinned) > room and len(self._pinned) > room // 2:
            self._rows, self._pinned = [*self._rows, [], *self._pinned], []
        self._page = max(room - len(self._pinned), 0)
        self._top = self._seen = 0

    def _position(self) -> Row:
        total, end = len(self._rows), self._top + self._page
        if self._page >= total:
            return []
        if end >= total:
            return [(WARN, f"↑ rows {self._top + 1}-{total} of {total}")]
        advice = "read to the end to allow it" if self._unread() else "↑ ↓ scroll"
        return [(f"{WARN} bold", f"↓ {total - end} more rows"), (WARN, f" · space for more · {advice}")]

    def _legend(self, width: int, ready: bool) -> list[Row]:
        choices = self._choices | ({"tab": "no, because…"} if self._explains else {})
        rows: list[Row] = [[]]
        for key, label in choices.items():
            live = ready and self._filter.held in ("", key) and not (key in _YES and self._unread())
            choice = [(KEY if live else DIM, f"[{key}]"), (PLAIN if live else DIM, f" {label}  ")]
            if len(wrap(rows[-1] + choice, width + 2)) > 1:
                rows.append([])
            rows[-1] += choice
        return rows

    def draw(self, width: int, height: int) -> tuple[list[Row], list[Row]]:
        if self._writing:
            heading, hint = self._writing.value
            return [[], [*_BAR, (BOLD, heading)]], [clip([*_BAR, (DIM, hint)], width)]
        inner, now = width - 2, monotonic()
        if self._size != (width, height):
            self._size = (width, height)
            self._lay_out(inner, height - _FRAME_ROWS - len(self._legend(inner, False)))
        if not self._page:
            self._filter.hide()
            return wrap([(BOLD, "A question needs a larger window. esc refuses it.")], width, _BAR)[:height], []
        if self._top <= self._seen:
            self._seen = max(self._seen, self._top + self._page)
        self._read = self._read or self._seen >= len(self._rows)
        self._filter.show(now)
        if (wait := self._filter.ready_at() - now) > 0:
            self._later("ready", wait, self._screen.app.invalidate)
        rows = [
            question_text.title(self._question, self._project, inner),
            [],
            *self._rows[self._top : self._top + self._page],
            clip(self._position(), inner),
            *self._pinned,
            *([[]] if self._pinned or self._position() else []),
            *self._legend(inner, wait <= 0),
        ]
        return [[], *(_BAR + row for row in rows), self._draft_row(width, now)], []

    def _draft_row(self, width: int, now: float) -> Row:
        if not self._draft.text:
            return clip([(DIM, "  That key came too soon to count. Press it again.")], width) if self._too_soon else []
        label = "  Typing goes to your draft; pause to answer: " if self._filter.typing(now) else "  Your draft: "
        return clip([(DIM, label), *spelled(self._draft.text[-max(width - len(label), 1) :])], width)
