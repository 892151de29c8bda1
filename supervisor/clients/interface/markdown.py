"""Markdown as rows. rich takes 60 ms to load, so this module is imported late."""

from copy import copy
from functools import cache
from itertools import dropwhile
from typing import ClassVar

from markdown_it import MarkdownIt
from pygments.token import Comment, Generic, Keyword, Name, Number, String  # type: ignore[import-untyped]
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.theme import Theme

from moh.supervisor.clients.interface.rows import Row, paragraph, spelled, wrap
from moh.supervisor.terminal import visible

LONGEST = 50_000  # Characters. A longer block is shown as plain text.

_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "gray")
_THEME = {
    **dict.fromkeys(("code", "link", "link_url", "item.number"), "cyan"),
    **dict.fromkeys(("h2", "h3", "h4", "table.header"), "bold"),
    **dict.fromkeys(("code_block", "list"), "none"),
    "block_quote": "italic",
    "table.border": "dim",
}
_CODE = {
    Comment: Style(dim=True),
    Keyword: Style(color="magenta"),
    String: Style(color="green"),
    Number: Style(color="cyan"),
    Name.Builtin: Style(color="cyan"),
    Name.Tag: Style(color="cyan"),
    Name.Function: Style(bold=True),
    Name.Class: Style(bold=True),
    Generic.Inserted: Style(color="green"),
    Generic.Deleted: Style(color="red"),
}
# Prose is full of emoji selectors and typographic spaces, and nothing is approved on the strength of it.
_TYPOGRAPHY = str.maketrans("\xa0\u2009\u202f\u3000", "    ", "\ufe0f")
# With HTML on, `Vec<T>` would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_RICH_THEME = Theme({f"markdown.{name}": style for name, style in _THEME.items()})


class _Code(markdown.CodeBlock):
    """With no frame or margin, so that it can be copied, and printed in parts as it arrives."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme=ANSISyntaxTheme(_CODE), word_wrap=True)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(markdown.TableElement):
    """With no blank rows around it, and a long word folded where rich would cut it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }


_EMPTY = _Markdown("", hyperlinks=False)  # Making one builds a parser, which is a quarter of the time for a block.


@cache
def _style(style: Style | None) -> str:
    """A rich style as a prompt_toolkit one, without links and backgrounds."""
    if style is None:
        return ""
    words = [name for name in ("bold", "dim", "italic", "underline", "strike") if getattr(style, name)]
    if style.color and style.color.number is not None:
        words.append(f"ansi{_COLOURS[style.color.number % 8]}")
    return " ".join(words)


def render(text: str, width: int) -> list[Row]:
    if len(text) > LONGEST:
        return paragraph(text, width)
    document = copy(_EMPTY)
    document.parsed = _PARSER.parse(visible(text.replace("\r\n", "\n").translate(_TYPOGRAPHY)))
    console = Console(theme=_RICH_THEME, markup=False)  # It only lays out, and never writes.
    rows: list[Row] = []
    for line in console.render_lines(document, console.options.update(width=width), pad=False):
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = line[-1]._replace(text=line[-1].text.rstrip())
        # Spelled again, because an entity such as `&#x202e;` has become a character by now.
        rows += wrap([part for piece in line for part in spelled(piece.text, _style(piece.style))], width)
    if document.parsed and document.parsed[0].type == "fence":
        return rows  # Its blank rows are the code's own.
    return list(dropwhile(lambda row: not row, rows))
