"""Seeded rounds for the generators. MOH_FUZZ_SECONDS makes them run that long, from fresh seeds."""

import os
import random
import time

SECONDS = float(os.environ.get("MOH_FUZZ_SECONDS", 0))


def rounds(count):
    """A generator of random choices for each round."""
    if not SECONDS:
        yield from map(random.Random, range(count))
        return
    deadline, done = time.monotonic() + SECONDS, 0
    while time.monotonic() < deadline:
        yield random.Random()
        done += 1
    print(f"{done:,} rounds")


def mutate(choices, pieces, spare, edits):
    """Joins the pieces after some insertions, replacements and deletions."""
    pieces = list(pieces)
    for _ in range(edits):
        at = choices.randrange(len(pieces) + 1)
        pieces[at : at + choices.randrange(2)] = choices.choices(spare, k=choices.choice((0, 1, 1, 1, 2)))
    return "".join(pieces)
