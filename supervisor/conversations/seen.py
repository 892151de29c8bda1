"""Which content of which files the model has in view, so that it overwrites nothing else unasked.

A version is the worker's hash of a file's content. Nothing here is saved: a resumed conversation reads again.
"""

import re

from moh.supervisor.conversations.events import AssistantMessage, Compaction, Event, Rewound, ToolResult
from moh.supervisor.conversations.redaction import REDACTED, without_colours
from moh.worker.protocol.steps import Excerpt

_REDACTED_SETTING = re.compile(rf"""\b(\w++)\\?["']? *[=:] *\\?["']?{re.escape(REDACTED)}""")


class Seen:
    def __init__(self, *, hides_keys: bool = False) -> None:
        self._hides_keys = hides_keys
        self._known: dict[str, str] = {}  # Versions by path: read whole, or the model's own work.
        self._arriving: dict[str, str] = {}  # Read whole in this reply. The model sees these only after it.
        self._excerpts: dict[str, list[Excerpt]] = {}  # Of the version that was read last.
        self._redacted: set[str] = set()  # The names of settings that results have shown as `NAME=[redacted]`.

    def follow(self, event: Event) -> None:
        if isinstance(event, AssistantMessage):
            self._known |= self._arriving
            self._arriving.clear()
        elif isinstance(event, ToolResult) and self._hides_keys and REDACTED in event.output:
            self._redacted.update(_REDACTED_SETTING.findall(without_colours(event.output)))
        elif isinstance(event, Compaction | Rewound):
            for table in (self._known, self._arriving, self._excerpts):
                table.clear()

    def repeats_redaction(self, text: str) -> bool:
        """Whether the text gives a setting the marker that the model was shown in place of its key."""
        return REDACTED in text and not self._redacted.isdisjoint(_REDACTED_SETTING.findall(text))

    def version(self, path: str) -> str | None:
        return self._known.get(path)

    def read(self, path: str, excerpt: Excerpt) -> None:
        if excerpt.version is None:
            return
        excerpts = [each for each in self._excerpts.get(path, ()) if each.version == excerpt.version]
        excerpts = self._excerpts[path] = sorted([*excerpts, excerpt], key=lambda each: each.start)
        unread = 1
        for each in excerpts:
            if each.start > unread:
                return
            if each.stop is None:
                self._arriving[path] = excerpt.version
                del self._excerpts[path]
                return
            unread = max(unread, each.stop)

    def wrote(self, path: str, version: str) -> None:
        self._known[path] = version
        self._arriving.pop(path, None)

    def edited(self, path: str, before: str, after: str) -> None:
        """If the model knew the file before its edit, it knows the result too."""
        for table in (self._known, self._arriving):
            if table.get(path) == before:
                table[path] = after

    def why_not(self, path: str) -> str:
        """Tells the model why its write was stopped."""
        if path in self._arriving:
            return "you wrote this call before you saw what the read returned. Look at that, then write again"
        if path in self._known:
            return "the file has changed since you read or wrote it. Read it again, and keep the changes"
        if path in self._excerpts:
            return "you have read only a part of the file. Read the rest first, or use edit"
        return (
            "the file holds content that you have not seen. Read all of it with the read tool first (again, after a "
            "summary or a resume). If that cuts, redacts or cannot show some of it, use edit or another path"
        )
