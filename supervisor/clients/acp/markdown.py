"""Editors render what they are sent as Markdown. Untrusted text must stay text there.

An image matters most: the editor would fetch its address, with whatever the model put in it, past the gate.
"""

import re

from moh.supervisor.clients.acp.messages import Content, TextBlock
from moh.supervisor.terminal import one_line, visible

JOINER = "\u2060"  # It shows as nothing, and breaks the markup that it is put in.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_IN_IMAGE = re.compile(r"(?<=!)(?=\[)|(?<=<i)(?=m)", re.IGNORECASE)
_OPENING = re.compile(r"(`{3,})[^`]*|(~{3,}).*")
_DOUBTFUL = re.compile(r"```|~~~|^\s*<")


def _backticks(text: str, least: int) -> str:
    """More of them than any run in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def span(text: str) -> str:
    text = one_line(text) or " "
    ticks, space = _backticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def block(text: str) -> Content:
    fence = _backticks(text, 3)
    shown = visible(text.replace("\r\n", "\n")).removesuffix("\n")
    return Content(TextBlock(f"{fence}\n{shown}\n{fence}"))


def document(text: str) -> Content:
    return Content(TextBlock(Prose().feed(text)))


class Prose:
    """A model's Markdown as it streams, with images and control characters made harmless.

    Code in a fence at the margin is left exact. After a line that could hide or fake such a fence, none is trusted.
    """

    def __init__(self) -> None:
        self._line = ""  # As far as it has come.
        self._fence: str | None = None
        self._in_doubt = False

    def feed(self, text: str) -> str:
        text = _CONTROL.sub(lambda found: visible(found[0]), text)
        return "".join(map(self._part, re.findall(r".*\n|.+", text)))

    def end(self) -> str:
        """What closes the reply, so that the next text starts outside any fence."""
        rest = self.feed("\n") if self._line else ""
        return rest + (self.feed(f"{self._fence}\n") if self._fence else "")

    def _part(self, part: str) -> str:
        """Of one line."""
        before = self._line[-2:]  # The markup may have begun in an earlier part.
        shown = part if self._fence else _IN_IMAGE.sub(JOINER, before + part)[len(_IN_IMAGE.sub(JOINER, before)) :]
        self._line += part
        if part.endswith("\n"):
            self._follow(self._line[:-1])
            self._line = ""
        return shown

    def _follow(self, line: str) -> None:
        if self._fence:
            if re.fullmatch(f" {{0,3}}{self._fence}+[ \t]*", line):
                self._fence = None
        elif not self._in_doubt and (opening := _OPENING.fullmatch(line)):
            self._fence = opening[1] or opening[2]
        elif _DOUBTFUL.search(line):
            self._in_doubt = True
