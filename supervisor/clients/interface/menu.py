"""The menu under the draft, which completes a command after `/` and a path after `@`.

Only typing opens it, so that the arrows and enter keep their meaning after a paste or a step through the history.
Paths are searched in a thread, after the key's echo.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from moh.supervisor.clients.interface import mentions, slash
from moh.supervisor.clients.interface.path_index import PathIndex
from moh.supervisor.clients.interface.rows import ACCENT, BOLD, DIM, KEY, PLAIN, Row, cells, clip, spelled
from moh.supervisor.clients.interface.session import Session

_SHOWN = 8
_PATIENCE = 0.5  # Seconds that tab or enter waits for a search.


class _Found(NamedTuple):
    typed: str | None = None
    version: int = 0  # Of the index.
    paths: tuple[str, ...] = ()


def command_row(command: slash.SlashCommand, style: str = PLAIN) -> Row:
    name = f"/{command.name} {command.argument}".rstrip()
    return [*spelled(name, style), (PLAIN, " " * max(25 - len(name), 1)), *spelled(command.summary, DIM)]


def _path_row(path: str, style: str, width: int) -> Row:
    """A path that is too long loses its start, since its end tells it from the others."""
    kept = path[-width:]
    while cells(spelled(kept)) >= width:
        kept = kept[1:]
    return spelled(path if kept == path else f"…{kept}", style)


class Menu:
    def __init__(self, session: Session, draft: Buffer) -> None:
        self._session, self._draft = session, draft
        self._index = PathIndex(session.settings.cwd)
        self._version = 0
        self._is_prepared = False
        self._search: Thread | None = None
        self._found = _Found()
        self._open_at: Document | None = None  # It is open while the draft and its cursor are these.
        self._before_key = (draft.text, draft.working_index)
        self._chosen: str | None = None  # With the arrows.
        self.is_shown = False

    # Opening and closing.

    def before_key(self) -> None:
        self._before_key = (self._draft.text, self._draft.working_index)

    def after_key(self) -> None:
        text, place_in_history = self._before_key
        if self._draft.text != text and self._draft.working_index == place_in_history:
            self._open()
        self.is_shown = self.is_shown and bool(self._mention() or self._commands())

    def _open(self) -> None:
        was_open = self._found.typed is not None
        self._open_at, self._chosen = self._draft.document, None
        if not self._mention():
            self._found = _Found()
        elif not was_open:
            self._refresh()

    def close(self) -> None:
        self._open_at, self._found, self.is_shown = None, _Found(), False
        self.before_key()

    # What it offers.

    def _mention(self) -> mentions.Mention | None:
        if self._open_at != self._draft.document or self._draft.text.startswith("!"):
            return None
        return mentions.at_cursor(self._draft.document)

    def _commands(self) -> dict[str, slash.SlashCommand]:
        text = self._draft.text
        if self._open_at != self._draft.document or text.split() != [text]:
            return {}
        whole_name_first = sorted(slash.candidates(self._session, text), key=lambda one: f"/{one.name}" != text)
        return {command.name: command for command in whole_name_first}

    def _choices(self) -> list[str]:
        return list(self._found.paths if self._mention() else self._commands())

    def _position(self, choices: list[str]) -> int:
        return choices.index(self._chosen) if self._chosen in choices else 0

    def _from_thread(self, action: Callable[[], None]) -> None:
        if loop := self._session.screen.app.loop:
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(action)

    def _refresh(self) -> None:
        def changed() -> None:
            self._version += 1
            self._from_thread(self._session.screen.app.invalidate)

        self._is_prepared = True
        self._index.refresh(changed)

    def _start_search(self) -> None:
        """One at a time. Its end brings a frame, which starts the next if more has been typed."""
        mention, version = self._mention(), self._version
        if self._search or not mention or (self._found.typed, self._found.version) == (mention.path, version):
            return

        def search() -> None:
            try:
                paths = filter(mentions.spelling, self._index.find(mention.path))
                self._found = _Found(mention.path, version, tuple(paths))
            finally:
                self._search = None
            self._from_thread(self._session.screen.app.invalidate)

        self._search = thread = Thread(target=search, daemon=True)
        thread.start()

    def _choice(self) -> str | None:
        """For what is typed now, even if the keys came faster than the search."""
        if mention := self._mention():
            self._index.wait(_PATIENCE)
            for _ in ("the search that is running", "the one for the last key"):
                self._start_search()
                if search := self._search:
                    search.join(_PATIENCE)
            if self._found.typed != mention.path:
                return None
        choices = self._choices()
        return choices[self._position(choices)] if choices else None

    # Its keys.

    def move(self, step: int) -> None:
        if choices := self._choices():
            self._chosen = choices[(self._position(choices) + step) % len(choices)]

    def complete(self) -> None:
        """Tab: takes the choice, and goes on inside a folder."""
        if self._open_at != self._draft.document:
            self._open()
        if choice := self._choice():
            self._take(choice, go_on=choice.endswith("/"))

    def enter(self) -> bool:
        """Takes the choice, if the menu was on the screen. Returns whether the draft is to be sent."""
        mention = self._mention()
        if not self.is_shown or not (choice := self._choice()):
            return True
        if mention and self._chosen is None and (mention.path == choice or mention.path.endswith("/")):
            return True  # It has been typed in full.
        self._take(choice, go_on=False)
        return mention is None

    def _take(self, choice: str, *, go_on: bool) -> None:
        text, mention = self._draft.text, self._mention()
        word = f"{text[: mention.start]}{mentions.spelling(choice)}" if mention else f"/{choice}"
        rest = text[mention.end :] if mention else ""
        if go_on:
            self._draft.document = Document(word + rest, len(word.removesuffix('"')))
        else:
            self._draft.document = Document(f"{word} {rest.removeprefix(' ')}", len(word) + 1)
            self.close()

    def draw(self, width: int, height: int) -> list[Row]:
        if self._session.engine and not self._is_prepared:  # The start is over, and the first `@` should not wait.
            self._refresh()
        if self._mention():
            asyncio.get_running_loop().call_soon(self._start_search)
        else:
            self._found = _Found()
        choices, commands = self._choices(), self._commands()
        self.is_shown = bool(choices)
        if not choices:
            return []
        position, count = self._position(choices), max(min(_SHOWN, height - 1), 1)
        first = max(0, position - count + 1)
        rows: list[Row] = []
        for index, choice in enumerate(choices[first : first + count], first):
            mark, style = ("›", KEY) if index == position else (" ", PLAIN)
            row = command_row(commands[choice], style) if commands else _path_row(choice, style, width - 2)
            rows.append([(f"{ACCENT} {BOLD}", f"{mark} "), *row])
        more = "↓ more · " if first + count < len(choices) else ""
        keys = "tab completes · enter runs" if commands else "tab or enter completes"
        return [clip(row, width) for row in (*rows, [(DIM, f"  {more}↑ ↓ move · {keys} · esc closes")])]
