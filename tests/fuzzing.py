"""Seeded rounds for the generators. MOH_FUZZ_SECONDS makes them run that long, from fresh seeds."""

import os
import random
import time


def rounds(count):
    """A generator of random choices for each round."""
    seconds = float(os.environ.get("MOH_FUZZ_SECONDS", 0))
    if not seconds:
        yield from map(random.Random, range(count))
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield random.Random()


def mutate(choices, pieces, spare, edits):
    """Joins the pieces after some insertions, replacements and deletions."""
    pieces = list(pieces)
    for _ in range(edits):
        at = choices.randrange(len(pieces) + 1)
        pieces[at : at + choices.randrange(2)] = choices.choices(spare, k=choices.choice((0, 1, 1, 1, 2)))
    return "".join(pieces)
