"""Plain columns, which read the same on a terminal, in a pipe and in a CI log."""

from moh.supervisor.terminal import one_line


def table(rows: list[list[str]], text_columns: int) -> list[str]:
    """Lines in which the first columns are aligned as text, and the rest as numbers."""
    rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    form = "  ".join(f"{{:{'<' if index < text_columns else '>'}{width}}}" for index, width in enumerate(widths))
    return [form.format(*row).rstrip() for row in rows]
