"""Where the person writes: the draft, the live rows above it, and the keys that work anywhere."""

import asyncio
import math
from functools import partial
from time import monotonic

import trio
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.keys import Keys

from moh.supervisor.clients.interface import editor, reader, slash
from moh.supervisor.clients.interface.draft import Draft
from moh.supervisor.clients.interface.editing import bind, bind_enter, is_backspace
from moh.supervisor.clients.interface.menu import Menu, command_row
from moh.supervisor.clients.interface.prompt import Prompt
from moh.supervisor.clients.interface.rows import ACCENT, BOLD, DIM, PLAIN, Row, clip, paragraph, spelled, wrap
from moh.supervisor.clients.interface.screen import View
from moh.supervisor.clients.interface.session import Session
from moh.supervisor.clients.interface.transcript import output_lines
from moh.supervisor.conversations import layout
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Answer, Inspect, No, Question

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TICK = 0.125
_AWAY = 10  # Seconds without a key, after which a question rings the bell.


class Composer(View):
    shows_buffer = True

    def __init__(self, session: Session) -> None:
        self.draft = Draft(layout.history_file(session.settings.folders.state, session.settings.project))
        super().__init__(self.draft)
        self._session, self._screen = session, session.screen
        self._key_at = self._warned_at = -math.inf
        self._prompt: Prompt | None = None
        self._just_inspected = False  # From `i` until the person next sends a line.
        self._tick: asyncio.TimerHandle | None = None
        self._menu = Menu(session, self.draft)
        self._screen.app.key_processor.before_key_press += lambda _: self._menu.before_key()
        self._screen.app.key_processor.after_key_press += self._pressed
        self._bind()

    def _bind(self) -> None:
        session, everywhere = self._session, self._screen.keys
        not_reading = Condition(lambda: not self._screen.view.full_screen)
        bind_enter(self.keys, self._submit)
        bind(self.keys, "escape", self._interrupt)
        bind(self.keys, "tab", self._menu.complete)
        in_menu = Condition(lambda: self._menu.is_shown)
        bind(self.keys, "escape", self._menu.close, in_menu)
        bind(self.keys, "up c-p", lambda: self._menu.move(-1), in_menu)
        bind(self.keys, "down c-n", lambda: self._menu.move(1), in_menu)
        bind(self.keys, "c-g", self._open_editor)
        bind(self.keys, "c-d", session.quit, Condition(lambda: not self.buffer.text))
        bind(self.keys, "c-s", self._save_inspect, Condition(self._offers_to_save))
        self.keys.add(Keys.BracketedPaste)(self._paste)
        bind(everywhere, "c-c", self._cancel)
        bind(everywhere, "s-tab", lambda: session.level_selector.rotate())
        bind(everywhere, "f1", self._manual)
        bind(everywhere, "c-o", self._last_output, not_reading)
        bind(everywhere, "c-z", self._screen.suspend)
        everywhere.add("c-h", filter=not_reading)(self._backspace_or_manual)

    def _pressed(self, _: object) -> None:
        self._key_at = monotonic()
        if self._screen.view is self:
            self._menu.after_key()

    def hidden(self) -> None:
        self._menu.close()

    def _paste(self, event: KeyPressEvent) -> None:
        self.draft.paste(event.data)
        self._menu.close()

    def _interrupt(self) -> None:
        self._session.interrupt()
        self._menu.close()

    def _open_editor(self) -> None:
        try:
            self._screen.lend(partial(self._edit, editor.find(self._session.settings.project)))
        except Failure as failure:
            self._session.transcript.complain(str(failure))

    async def _edit(self, program: editor.Editor) -> None:
        text = self.draft.whole()
        self.draft.reset()  # A message that could not be sent may come back to it meanwhile.
        saved, failure = await editor.edit(program, text, self._session.settings.folders.state)
        self.draft.give_back(text if failure else saved)
        if failure and saved.strip() and saved != text:
            self.draft.remember(saved)
            self._session.transcript.complain(
                f"{failure}. The draft is as it was. What you saved is in the history (↑)."
            )
        elif failure:
            self._session.transcript.complain(f"{failure}. The draft is as it was.")

    def _backspace_or_manual(self, event: KeyPressEvent) -> None:
        if is_backspace(event):
            event.current_buffer.delete_before_cursor()
        else:
            self._manual()

    def _manual(self) -> None:
        self._screen.open(reader.manual("keys", self._screen.close))

    def _last_output(self) -> None:
        text = "\n".join(output_lines(self._session.transcript.last_output)) or "There is no output to show."
        name = "the last step's output"
        self._screen.open(reader.Reader([name], name, lambda _, width: paragraph(text, width), self._screen.close))

    def _offers_to_save(self) -> bool:
        engine = self._session.engine
        return self._just_inspected and engine is not None and engine.has_unsaved_inspect

    def _save_inspect(self) -> None:
        try:
            if engine := self._session.engine:
                engine.save_inspect()
        except Failure as failure:
            self._session.transcript.complain(str(failure))

    def _submit(self) -> None:
        if not self._menu.enter():
            return
        if self._session.paused_at and (word := self.buffer.text.strip().lower()) in ("", "y", "n"):
            self.buffer.reset()
            if word == "n":
                self._session.interrupt()
            else:
                self._session.go_on()
        if not self.buffer.text.strip():
            return
        self._just_inspected = False
        try:
            slash.submit(self._session, self.draft.whole().rstrip())
        except Failure as failure:
            self._session.transcript.complain(str(failure))
        else:
            self.draft.finish()

    def _cancel(self) -> None:
        if self._prompt:
            self._prompt.answer(No())
        if self._session.busy:
            self._interrupt()
        elif self.buffer.text:
            self.draft.finish()
        elif monotonic() < self._warned_at + 2:
            self._session.quit()
        else:
            self._warned_at = monotonic()

    async def ask(self, question: Question) -> Answer:
        send, receive = trio.open_memory_channel[Answer](math.inf)
        project = self._session.settings.project
        self._prompt = Prompt(self._screen, self.draft, question, project, send.send_nowait)
        self._screen.open(self._prompt)
        if monotonic() > self._key_at + _AWAY:
            self._screen.app.output.bell()
        try:
            answer = await receive.receive()
            if isinstance(answer, Inspect):
                self._just_inspected = True
            return answer
        finally:
            self._screen.close(self._prompt)
            self._prompt = None

    def _hints(self) -> list[Row]:
        if monotonic() < self._warned_at + 2:
            return [[(DIM, "  ctrl+c again leaves moh")]]
        if self.buffer.text.startswith("!"):
            return [[(DIM, "  your own command, through the same gate")]]
        if self._offers_to_save() and not self.buffer.text.startswith("/"):
            return [[(ACCENT, "  ctrl+s"), (DIM, " saves inspect for this project")]]
        if " " not in self.buffer.text:  # While a command's name is being typed, the menu has it.
            return []
        return [[(PLAIN, "  "), *command_row(one)] for one in slash.candidates(self._session, self.buffer.text)]

    def draw(self, width: int, height: int) -> tuple[list[Row], list[Row]]:
        session, now = self._session, monotonic()
        rows = [*session.transcript.live(width), []]
        if session.paused_at:
            question = (BOLD, f"{session.paused_at} steps so far. Go on?")
            keys = (DIM, "  enter goes on · esc stops · or send a message")
            rows += wrap([question, keys], width, [(f"{ACCENT} bold", "? ")])
        elif session.busy_since is not None:
            spinner = _SPINNER[int(now / _TICK) % len(_SPINNER)]
            rows.append([(ACCENT, f"{spinner} "), (DIM, f"working {now - session.busy_since:.0f}s · esc interrupts")])
        rows += [clip([(DIM, "next: "), *spelled(submission.text[:width], DIM)], width) for submission in session.queue]
        if self._tick:
            self._tick.cancel()
        if session.busy_since is not None or now < self._warned_at + 2:
            self._tick = asyncio.get_running_loop().call_later(_TICK, self._screen.app.invalidate)
        hints = self._menu.draw(width, height // 2) or [clip(row, width) for row in self._hints()[: height // 2]]
        room = height - len(hints) - min(self.buffer.document.line_count, height // 2)
        return rows[max(len(rows) - room, 0) :], hints
