"""The message that the person is writing, with its history."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.history import FileHistory

LONGEST_PASTE = 4000  # Characters. A longer one stands in the draft as a label, or every key would redraw it.
_LABEL = re.compile(r"\[paste \d+: [\d,]+ characters\]")


class _History(FileHistory):
    """For its owner's eyes only. Where it cannot be kept, the conversation goes on without it."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            os.close(os.open(self.filename, os.O_CREAT | os.O_WRONLY, 0o600))
            super().store_string(string)


class Draft(Buffer):
    def __init__(self, history_file: str) -> None:
        super().__init__(history=_History(history_file), enable_history_search=True, on_text_changed=self._changed)
        self.typed_at = -math.inf
        self._pastes: dict[str, str] = {}

    def _changed(self, _: Buffer) -> None:
        self.typed_at = monotonic()

    def paste(self, text: str) -> None:
        text = re.sub(r"\r\n?", "\n", text)
        if len(text) > LONGEST_PASTE:
            label = f"[paste {len(self._pastes) + 1}: {len(text):,} characters]"
            self._pastes[label], text = text, label
        self.insert_text(text)
        self.typed_at = monotonic()  # Also if it was empty: what follows may be the rest of it.

    def give_back(self, text: str) -> None:
        """Puts a message that was not sent in front of what has been written since."""
        self.cursor_position = 0
        self.paste(text)
        self.insert_text("\n" if self.document.text_after_cursor else "")
        self.cursor_position = len(self.text)

    def remember(self, text: str) -> None:
        """Adds another text to the history."""
        self.history.append_string(text)
        self.reset(self.document)  # It reads the history again.

    def whole(self) -> str:
        return _LABEL.sub(lambda label: self._pastes.get(label[0], label[0]), self.text)

    def finish(self) -> None:
        """Moves it to the history."""
        self.text = self.whole()
        self.reset(append_to_history=True)
        self.typed_at = -math.inf
