"""Which reasoning effort to send, given those that a model turns out to take. No I/O."""

import re
from collections.abc import Sequence

from moh.supervisor.providers.model import EFFORTS

USUAL = ("low", "medium", "high")  # Nearly every model that has efforts has these.


def nearest(effort: str, taken: Sequence[str]) -> str:
    """Reasoning is switched off only if nothing else is left. Of two that are as near, the one toward `high`."""

    def distance(one: str, other: str) -> int:
        return abs(EFFORTS.index(one) - EFFORTS.index(other))

    choices = [each for each in taken if each != "none" or effort == "none"] or taken
    return min(choices, key=lambda each: (distance(each, effort), distance(each, "high")))


def still_possible(taken: Sequence[str], sent: str, words: str) -> tuple[str, ...]:
    """The efforts left to try after a service refused `sent` in these words. Empty if it takes no effort at all."""
    named = set(re.findall(r"\w+", words))
    others = tuple(each for each in taken if each != sent)
    if named.intersection(others):  # Some protocols switch reasoning off in another field, so lists leave that out.
        return tuple(each for each in others if each in named or each == "none")
    if sent in named:
        return others
    return () if sent in USUAL else tuple(each for each in others if each in USUAL)
