import random
import re

import pytest

from moh.supervisor.clients.wrap.escapes import EscapeFilter

PASSED = [
    "é😀\r\n\t\a",
    "\x1b[1;38:2::1:2:3m",
    "\x1b[2J\x1b[3;4H",
    "\x1b[6n",
    "\x1b]11;?\x1b\\",
    "\x1b[?2004h",
    "\x1b[>1u",
]
DROPPED = [
    *(
        "\x1b]52;c;?\x07",
        "\x1b]52;c;bHMK\x1b\\",
        "\x1b[21t",
        "\x1b[20t",
        "\x1b[8;1;1t",
        "\x05",
        "\x1bZ",
        "\x9b",
        "\x1b[5i",
    ),
    *("\x1bP$qm\x1b\\", "\x1bP+q6c73\x1b\\", "\x1b_Gt=f;L2V0Yw==\x1b\\", "\x1b]1337;File=:eA==\x07", "\x1b]50;?\x07"),
    *(
        "\x1b]11;#000000\x07",
        "\x1b]8;;file:///x\x07",
        "\x1b]7;file:///x\x07",
        "\x1b[?5522h",
        "\x1b[12l",
        "\x1b G",
        "\x1bc",
    ),
    *("\x1b]2;a\nb\x07", "\x1b]2;a\x9cb\x07"),
]


def filtered(*pieces):
    escapes = EscapeFilter()
    return "".join(map(escapes.feed, pieces))


@pytest.mark.parametrize("sequence", PASSED + DROPPED, ids=ascii)
def test_a_sequence_is_judged_whole_however_it_is_cut(sequence):
    data, expected = f"a{sequence}b".encode(), f"a{sequence}b" if sequence in PASSED else "ab"
    assert {filtered(data[:at], data[at:]) for at in range(len(data))} == {expected}


def test_a_long_string_is_dropped_to_its_end():
    assert filtered(b"a\x1b]2;", *[b"x" * 5000] * 3, b"\x1b", b"\\b") == "ab"


def test_what_is_dropped_never_joins_its_neighbours_into_a_sequence():
    rng, parts = random.Random(1), [*"\x1b\x1b\x1b[]P\\\x07\x05\x18\n\x9b", "21t", "52;c;?", "0m", "[21t", "[0m"]
    for _ in range(5000):
        shown = filtered(*(part.encode() for part in rng.choices(parts, k=8)))
        assert not re.search(r"\x1b(?!\[[0-9;]*[mP])|[\x05\x18\x9b]", shown), ascii(shown)


def test_only_what_the_program_changed_is_taken_back():
    escapes = EscapeFilter()
    assert escapes.feed(b"\x1b[?1049;5522;2004h\x1b[?2004l\x1b[?25l") == "\x1b[?1049h\x1b[?2004h\x1b[?2004l\x1b[?25l"
    assert escapes.undoing() == "\x1b[?1049l\x1b[?25h\x1b[0m\x1b(B\x0f"
    assert escapes.redoing() == "\x1b[?1049h\x1b[?25l"
