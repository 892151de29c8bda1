"""The index of paths must find what a look at every path would."""

import random

from moh.policy.fence import within
from moh.worker.record.subtrees import SubtreeIndex


def test_it_finds_all_that_lies_under_a_folder_and_nothing_beside_it():
    chance, index, added = random.Random(1), SubtreeIndex(), set()
    for _ in range(3000):
        path = "/" + "/".join(chance.choices(["a", "ab", "a b"], k=chance.randrange(5)))
        if path != "/" and chance.random() < 0.8:
            index.add(path)
            added.add(path)
        else:
            taken, under = index.take(path), {each for each in added if within(each, path)}
            assert added.intersection(taken) == under
            assert all(within(each or "/", path) for each in taken)
            assert len(index.take(path)) == 1
            added -= under
