"""The manual's pages, which are the files of docs/."""

import re
from difflib import get_close_matches
from pathlib import Path

from moh.supervisor.errors import UsageError

_FOLDER = Path(__file__).parents[3] / "docs"
_FIRST = ("getting-started", "keys", "permissions", "configuration", "models")
_LINK = re.compile(r"\[([^][]+)\]\((?:([a-z-]+)\.md)?(?:#[\w-]+)?\)")


def names() -> list[str]:
    found = sorted(path.stem for path in _FOLDER.glob("*.md"))
    return sorted(found, key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST))


def find(query: str) -> str:
    """The page with this name, or the only one whose name starts so."""
    known, wanted = names(), query.lower().removesuffix(".md")
    matches = [wanted] if wanted in known else [name for name in known if name.startswith(wanted)]
    if len(matches) == 1:
        return matches[0]
    hint = "".join(f" Did you mean {name}?" for name in get_close_matches(wanted, known, 1))
    raise UsageError(f"the manual has no page {query!r}.{hint} Its pages are: {', '.join(known)}.")


def text(name: str) -> str:
    return (_FOLDER / f"{name}.md").read_text(encoding="utf-8")


def without_links(name: str) -> str:
    """For the reader, where no link can be followed. A link to another page names it, unless its words do."""

    def spelled(link: re.Match[str]) -> str:
        words, page = link.groups()
        is_named = not page or page.replace("-", " ").removesuffix("s") in " ".join(words.lower().split())
        return words if is_named else f"{words} (see {page})"

    return _LINK.sub(spelled, text(name))


def heading(name: str) -> str:
    return text(name).partition("\n")[0].lstrip("# ")
