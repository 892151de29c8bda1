"""Which path rules cover a file. The worker asks on every open, so most paths are ruled out by a text search.

Paths are absolute and normalised. Following links is the caller's job.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from moh.policy.fence import Fence, within
from moh.policy.globs import ANY_DEPTH, Glob, escape
from moh.policy.patterns import Paths
from moh.policy.precedence import is_untrusted_allow, winner
from moh.policy.rules import Effect, Rule, folder_of, folders_of

FileTool = Literal["read", "write", "edit"]

# The rules that bear on reading, on creating a file, and on changing one that exists.
_RULES_FOR: dict[FileTool, tuple[str, ...]] = {"read": ("read",), "write": ("write",), "edit": ("write", "edit")}
_EVERYTHING = Glob((), deep=True)


class _PlacedRule(Struct, frozen=True):
    """A rule's pattern, placed in this project."""

    rule: Rule
    folder: str | None  # None for a pattern that floats: it matches at any depth, anywhere.
    glob: Glob
    needle: str  # Text that every matching path holds.


def _anchor(rule: Rule) -> str | None:
    return rule.pattern.anchor if isinstance(rule.pattern, Paths) else None


def _may_match(placed_rules: list[_PlacedRule], paths: Sequence[str]) -> bool:
    for placed in placed_rules:
        for path in paths:
            if placed.needle in path:
                return True
    return False


class PathRules:
    def __init__(self, rules: Iterable[Rule], fence: Fence) -> None:
        self._fence = fence
        placed_rules = [placed for rule in rules if rule.tool in _RULES_FOR for placed in self._place(rule)]
        self._denies: dict[FileTool, list[_PlacedRule]] = {}
        self._others: dict[FileTool, list[_PlacedRule]] = {}
        for tool, bearing in _RULES_FOR.items():
            relevant = [placed for placed in placed_rules if placed.rule.tool in bearing]
            self._denies[tool] = [placed for placed in relevant if placed.rule.effect is Effect.DENY]
            self._others[tool] = [placed for placed in relevant if placed.rule.effect is not Effect.DENY]
        self.bars_reading = bool(self._denies["read"])
        self._all_denies = self._denies["read"] + self._denies["edit"]

    def may_deny(self, tool: FileTool, paths: Sequence[str]) -> bool:
        """A quick look that rules most paths out. "write" is creating a file; "edit" is changing one that exists."""
        return _may_match(self._denies[tool], paths)

    def may_deny_change(self, paths: Sequence[str]) -> bool:
        """The same for any change. A `read` deny counts too, as what it hides may not be destroyed or moved."""
        return _may_match(self._all_denies, paths)

    def may_deny_below(self, folder: str) -> bool:
        """Whether any deny could match a path in this folder."""
        places = (placed.folder or "/" for placed in self._all_denies)
        return any(within(folder, place) or within(place, folder) for place in places)

    def denies(self, tool: FileTool, path: str, *, any_depth: bool = True) -> list[Rule]:
        """The denies that match, beaten or not. `any_depth` takes in bare tool names and globs for any depth."""
        placed_rules = (placed for placed in self._denies[tool] if any_depth or placed.folder is not None)
        return [placed.rule for placed in placed_rules if self._covers(placed, path)]

    def winner(self, denies: list[Rule], tool: FileTool, path: str) -> Rule | None:
        """Which rule decides, of these denies and the allows and asks that match."""
        others = [placed.rule for placed in self._others[tool] if self._covers(placed, path)]
        if not within(path, self._fence.project):
            others = [rule for rule in others if not is_untrusted_allow(rule)]
        return winner(denies + others, self.narrower)

    def narrower(self, allow: Rule, other: Rule) -> bool:
        if allow.pattern is None or other.pattern is None:
            return allow.pattern is not None
        if allow.effect is Effect.EXCEPT and _anchor(other) not in (_anchor(allow), "anywhere"):
            return False  # The person chooses the project and $HOME, and could move it into what is denied.
        (inner,) = self._place(allow)
        assert inner.folder is not None
        for outer in self._place(other):
            if (lead := self._names_below(outer, inner.folder)) is not None:
                wide, narrow = outer.glob, Glob((*map(escape, lead), *inner.glob.names), inner.glob.deep)
                # The allow `.env` is anchored and the deny `.env` is not, but they read as a tie.
                same = wide.names == narrow.names or (outer.folder is None and wide.names[1:] == narrow.names)
                if narrow.inside(wide) and not same and not wide.inside(narrow):
                    return True
        return False

    def _place(self, rule: Rule) -> list[_PlacedRule]:
        paths = rule.pattern
        if not isinstance(paths, Paths):
            return [_PlacedRule(rule, None, _EVERYTHING, "")]
        paths.glob.prepare()
        needle = paths.glob.needle()
        if paths.anchor == "anywhere":
            assert paths.glob.names[:1] in ((), (ANY_DEPTH,))
            return [_PlacedRule(rule, None, paths.glob, needle)]
        folders = folders_of(paths, self._fence) if rule.effect is Effect.DENY else [folder_of(paths, self._fence)]
        # The names that lead to the project are in nearly every path, so they make a poor needle.
        return [
            _PlacedRule(rule, folder, paths.glob, max(folder.removeprefix(self._fence.project), needle, key=len))
            for folder in folders
        ]

    def _covers(self, placed: _PlacedRule, path: str) -> bool:
        names = self._names_below(placed, path) if placed.needle in path else None
        return names is not None and placed.glob.matches(names)

    def _names_below(self, placed: _PlacedRule, path: str) -> list[str] | None:
        folder = placed.folder
        if folder is None:
            # A project kept in a folder named `build` is not wholly denied by the glob `build`.
            roots = (self._fence.project, self._fence.private_home)
            folder = next((root for root in roots if within(path, root)), "/")
        elif not within(path, folder):
            return None
        rest = path[len(folder) :].lstrip("/")
        return rest.split("/") if rest else []
