"""A full-screen reader, for the manual, a patch and a step's whole output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import trio
from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.keys import Keys

from moh.supervisor.clients.interface import pages
from moh.supervisor.clients.interface.blocks import markdown_rows
from moh.supervisor.clients.interface.editing import bind
from moh.supervisor.clients.interface.loop import show
from moh.supervisor.clients.interface.rows import DIM, KEY, Row, clip, wrap
from moh.supervisor.clients.interface.screen import Screen, View

_ROWS_A_FRAME = 200  # Laying out a long text all at once would hold up its first page, and the keys.


class Reader(View):
    layer = 3
    full_screen = True

    def __init__(
        self,
        names: Sequence[str],
        first: str,
        render: Callable[[str, int], Iterable[Row]],
        close: Callable[[View], None],
    ) -> None:
        super().__init__(Buffer())
        self._names, self._index, self._render = names, names.index(first), render
        self._rows: list[Row] = []
        self._later_rows: Iterator[Row] = iter(())
        self._rendered = (-1, 0)
        self._top = self._page = 0
        bind(self.keys, "q escape c-c f1", lambda: close(self))
        bind(self.keys, "up k", lambda: self._scroll(-1))
        bind(self.keys, "down j enter", lambda: self._scroll(1))
        bind(self.keys, "pageup b", lambda: self._scroll(-self._page))
        bind(self.keys, "pagedown space", lambda: self._scroll(self._page))
        bind(self.keys, "home g", lambda: self._scroll(-len(self._rows)))
        bind(self.keys, "end G", self._go_to_end)
        bind(self.keys, "left", lambda: self._turn(-1))
        bind(self.keys, "right tab", lambda: self._turn(1))
        bind(self.keys, f"{Keys.Any.value} s-tab", lambda: None)

    def _scroll(self, rows: int) -> None:
        self._top = max(0, min(self._top + rows, len(self._rows) - self._page))

    def _go_to_end(self) -> None:
        self._rows += self._later_rows
        self._scroll(len(self._rows))

    def _turn(self, step: int) -> None:
        self._index, self._top = (self._index + step) % len(self._names), 0

    def draw(self, width: int, height: int) -> tuple[list[Row], list[Row]]:
        name = self._names[self._index]
        if self._rendered != (self._index, width):
            self._rendered, self._rows, self._later_rows = (self._index, width), [], iter(self._render(name, width))
        if more := list(islice(self._later_rows, max(self._top + height - len(self._rows), _ROWS_A_FRAME))):
            self._rows += more
            get_app().invalidate()
        tabs = [(KEY, f"[{other}]") if other == name else (DIM, other) for other in self._names]
        head = wrap([part for tab in tabs for part in (tab, (DIM, " "))], width)[: height // 4]
        self._page = max(height - len(head) - 2, 1)
        self._scroll(0)
        shown = self._rows[self._top : self._top + self._page]
        where = f"{self._top + 1}-{self._top + len(shown)} of {len(self._rows)}"
        turning = " · ← → other pages" if len(self._names) > 1 else ""
        foot = clip([(DIM, f"{where} · ↑ ↓ space scroll{turning} · q closes")], width)
        return [*head, [], *shown, *[[]] * (self._page - len(shown)), foot][-height:], []


def manual(page: str, close: Callable[[View], None]) -> Reader:
    def render(name: str, width: int) -> list[Row]:
        return markdown_rows(pages.without_links(name), min(width, 120))

    return Reader(pages.names(), page, render, close)


def show_manual(page: str) -> int:
    """Shows the manual by itself, until the person closes it. Returns the exit code."""
    screen, closed = Screen(), trio.Event()
    screen.open(manual(page, lambda _: closed.set()))
    return show(screen, closed.wait, closed.set)
