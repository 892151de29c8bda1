"""Ways to spoil an input that was good."""

import copy
import re
from itertools import pairwise

from tests.fuzzing import mutate

SIGNS = [*" \t\n\r\0\\'\"`$;&|<>(){}[]#!=*?~-+/.:@%,_01aAé\x0c\x85\u2028\ufeff²İ", "\r\n", "\\\n", "//", "://", "**"]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    10**30,
    1e308,
    0.5,
    "",
    "a",
    "/",
    "~",
    "\0",
    "\x1b[2J",
    "é" * 300,
    [],
    {},
    [[]],
    [""],
]


def spoiled(choices, text, spare=SIGNS, edits=4):
    """With some words and signs added, replaced, removed or repeated elsewhere."""
    pieces = re.findall(r"\w+|.", text, re.DOTALL)
    return mutate(choices, pieces, [*spare, *choices.choices(pieces or [""], k=8)], choices.randrange(edits + 1))


def spoiled_bytes(choices, data, edits=4):
    data = bytearray(data)
    for _ in range(choices.randrange(edits + 1)):
        at, size = choices.randrange(len(data) + 1), choices.choice((1, 1, 2, 4, 30))
        put = choices.choice((b"", choices.randbytes(size), b"\xff" * size, bytes(size), data[at : at + size] * 2))
        data[at : at + size] = put
    return bytes(data)


def _places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from _places(node[key])


def spoiled_tree(choices, tree, spare=ODD_VALUES, edits=3):
    """A JSON value with some of its parts removed, misspelled, or replaced by others."""
    top = [copy.deepcopy(tree)]
    for _ in range(choices.randrange(edits + 1)):
        places = list(_places(top))
        (node, key), (other, other_key) = choices.choices(places, k=2)
        match choices.randrange(5):
            case 0 if node is not top:
                del node[key]
            case 1:
                node[key] = copy.deepcopy(other[other_key])
            case 2 | 3 if isinstance(node[key], str):
                node[key] = spoiled(choices, node[key])
            case _:
                node[key] = copy.deepcopy(choices.choice(spare))
    return top[0]


def in_parts(choices, data):
    cuts = choices.choices(range(len(data) + 1), k=choices.choice((0, 1, 3, 10, len(data))))
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
