"""The terminal. Finished rows go once to its own scrollback; only a small live region below them is redrawn."""

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import accumulate

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.application.application import attach_winch_signal_handler
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import DynamicKeyBindings, KeyBindings, merge_key_bindings
from prompt_toolkit.layout import BufferControl, ConditionalContainer, Dimension, HSplit, Layout, Window
from prompt_toolkit.layout.controls import UIContent, UIControl
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import print_formatted_text

from moh.supervisor.clients.interface.rows import ACCENT, Row, joined, spell, spelled

_FRAME = 1 / 30  # Seconds between frames that no key asked for.
_PRINT_BUDGET = 0.003  # Seconds of a frame for laying out finished things.
_PRINT_ROWS = 60  # In one frame.
_ESCAPE_WAIT = 0.04  # Seconds to tell the escape key from the start of a sequence.


class View:
    """One thing that can have the keyboard. Of those that are open, the highest layer has it."""

    layer = 0
    full_screen = False
    shows_buffer = False

    def __init__(self, buffer: Buffer | None = None) -> None:
        self.buffer = buffer or Buffer()
        self.keys = KeyBindings()

    def draw(self, width: int, height: int) -> tuple[list[Row], list[Row]]:
        """The rows above its buffer and those below, at most `height` in all. They are about to be shown."""
        raise NotImplementedError

    def hidden(self) -> None:
        """It has left the screen, perhaps to come back."""


class _Output(Vt100_Output):
    """Sends a frame in one write, so that nothing flickers and a paste is never left unbracketed."""

    _in_frame = False

    def __init__(self) -> None:
        plain = Vt100_Output.from_pty(sys.stdout)
        super().__init__(sys.stdout, plain.get_size, os.environ.get("TERM"), ColorDepth.from_env())

    def begin_frame(self) -> None:
        self._in_frame = True
        self.write_raw("\x1b[?2026h")

    def end_frame(self) -> None:
        self._in_frame = False
        self.write_raw("\x1b[?2026l")
        self.flush()

    def flush(self) -> None:
        if not self._in_frame:
            super().flush()

    def erase_down(self) -> None:
        # From the top left corner, tmux would take this for a clear, and save the live region as scrollback.
        self.write_raw("\x1b[C\x1b[J\r\x1b[K")

    def disable_bracketed_paste(self) -> None:
        if not self._in_frame:
            super().disable_bracketed_paste()


class _Rows(UIControl):
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.window = Window(self, height=lambda: Dimension.exact(len(self.rows)))

    def create_content(self, width: int, height: int) -> UIContent:
        return UIContent(lambda number: list(self.rows[number]), len(self.rows), show_cursor=False)


class _Spelled(Processor):
    """Shows the invisible characters of text that is being edited."""

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        text = "".join(fragment[1] for fragment in transformation_input.fragments)
        if text.isascii() and text.isprintable():
            return Transformation(transformation_input.fragments)
        starts = [0, *accumulate(len(spell(char)) for char in text)]
        return Transformation(list(spelled(text)), lambda at: starts[min(at, len(text))])


class Screen:
    def __init__(self) -> None:
        self.keys = KeyBindings()  # For every view.
        self.status: Callable[[int], Row] = lambda width: []
        self._views: list[View] = []
        self._finished: deque[Callable[[int], list[Row]]] = deque()
        self._unprinted: deque[Row] = deque()
        self._frame_due = False
        self.loading = 0  # How many of `load`'s threads are at work.
        self.borrower: asyncio.Task[None] | None = None  # What has the terminal, from `lend`.
        self._room = 0  # Rows down to the foot of the terminal, where the status line stays.
        self._above, self._below, self._status = _Rows(), _Rows(), _Rows()
        self._field = BufferControl(input_processors=[_Spelled()], include_default_input_processors=False)
        self._output = _Output()
        self.app = self._application()
        self._size = self._output.get_size()

    def _application(self) -> Application[None]:
        field = Window(
            self._field,
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=lambda line, fold: [(f"{ACCENT} bold", "  " if line or fold else "> ")],
        )
        parts = [
            self._above.window,
            ConditionalContainer(field, Condition(lambda: self.view.shows_buffer)),
            self._below.window,
            Window(height=Dimension(preferred=0)),
            self._status.window,
        ]
        self._parts = HSplit(parts)
        app = Application[None](
            Layout(HSplit([self._parts], height=self._height), focused_element=field),
            key_bindings=merge_key_bindings([self.keys, DynamicKeyBindings(lambda: self.view.keys)]),
            output=self._output,
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=self._before_frame,
            after_render=self._after_frame,
        )
        app.ttimeoutlen = app.timeoutlen = _ESCAPE_WAIT
        app.renderer.cpr_not_supported_callback = None  # All that is lost is the status line's place at the foot.
        return app

    def _height(self) -> Dimension:
        wanted = self._parts.preferred_height(self._size.columns, self._size.rows).preferred
        return Dimension(preferred=max(wanted, self._room))

    @property
    def view(self) -> View:
        return self._views[-1]

    def open(self, view: View) -> None:
        self._restack([*self._views, view])

    def close(self, view: View) -> None:
        self._restack([other for other in self._views if other is not view])

    def _restack(self, views: list[View]) -> None:
        self._views = sorted(views, key=lambda view: view.layer)
        for covered in self._views[:-1]:
            covered.hidden()
        self.refocus()

    def refocus(self) -> None:
        """Call it when the top view, or its buffer, has changed."""
        self._field.buffer = self.view.buffer
        self.app.invalidate()

    def print(self, rows: Callable[[int], list[Row]]) -> None:
        """Adds to the scrollback what `rows` makes for the terminal's width."""
        self._finished.append(rows)
        self.changed()

    def load(self, needed: Callable[[], None]) -> None:
        """Runs in a thread what would hold up a key. Nothing is printed until it is done."""

        def loaded(thread: asyncio.Future[None]) -> None:
            self.loading -= 1
            self.app.invalidate()
            thread.result()

        self.loading += 1
        asyncio.get_running_loop().run_in_executor(None, needed).add_done_callback(loaded)

    def changed(self) -> None:
        """Draws again soon. However often it is called, frames leave time for keys."""
        if not self._frame_due and self.app.loop:
            self._frame_due = True
            self.app.loop.call_later(_FRAME, self._frame)

    def _frame(self) -> None:
        self._frame_due = False
        self.app.invalidate()

    def suspend(self) -> None:
        self.view.hidden()
        self._room = 0
        self.app.suspend_to_background()

    def lend(self, use: Callable[[], Awaitable[None]]) -> None:
        """Leaves the terminal to another program while `use` runs. What is printed meanwhile waits."""

        async def lent() -> None:
            try:
                async with in_terminal():
                    self.view.hidden()
                    self._room = 0
                    # On a resize, prompt_toolkit would erase the program's screen and ask where the cursor is.
                    with attach_winch_signal_handler(lambda: None):
                        await use()
            finally:
                self.borrower = None

        self.borrower = self.borrower or self.app.create_background_task(lent())

    def _before_frame(self, app: Application[None]) -> None:
        self._output.begin_frame()
        if self._size != (size := self._output.get_size()):
            self._size, self._room = size, 0
        full_screen = self.view.full_screen and not app.is_done
        if full_screen != app.renderer.full_screen:
            self._erase()
            app.renderer.full_screen = full_screen
        width = max(size.columns - 1, 8)  # Terminals disagree about what the last column does.
        if not full_screen:
            self._print_finished(width)
        if not app.is_done:
            self._above.rows, self._below.rows = self.view.draw(width, size.rows - 1)
            self._status.rows = [self.status(width)]

    def _after_frame(self, app: Application[None]) -> None:
        self._output.end_frame()

    def _erase(self) -> None:
        renderer = self.app.renderer
        if renderer.last_rendered_screen and not renderer.full_screen:
            self._room = renderer.last_rendered_screen.height
        renderer.erase()

    def _print_finished(self, width: int) -> None:
        # prompt_toolkit's own way to print above would turn the terminal's echo on meanwhile.
        last = self.app.is_done
        if self.loading and not last:
            return
        deadline = time.monotonic() + _PRINT_BUDGET
        while self._finished and (last or time.monotonic() < deadline):
            self._unprinted += self._finished.popleft()(width)
        count = len(self._unprinted) if last else min(len(self._unprinted), _PRINT_ROWS)
        if count:
            self._erase()
            self._room = max(self._room - count, 0)
            rows = [self._unprinted.popleft() for _ in range(count)]
            print_formatted_text(self._output, list(joined(rows)), self.app.renderer.style)
        if self._finished or self._unprinted:
            self.app.invalidate()

    async def run(self) -> None:
        """Until `app.exit`. However it ends, the terminal is put back as it was."""

        def crashed(loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
            error = context.get("exception")
            if isinstance(error, Exception) and self.app.future and not self.app.is_done:
                self._finished.clear()
                self._output.end_frame()
                self.app.exit(exception=error)

        asyncio.get_running_loop().set_exception_handler(crashed)
        try:
            await self.app.run_async(set_exception_handler=False, handle_sigint=False)
        finally:
            self._output.end_frame()
            self._output.disable_bracketed_paste()
            self.app.renderer.reset()
