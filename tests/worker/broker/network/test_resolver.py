import random
import re
import struct

import pytest

from moh.worker.broker.network.addresses import SocketAddress
from moh.worker.broker.network.resolver import Resolver, parse_question
from moh.worker.protocol.control import Permit


def query(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


class Undecided:
    """A gate that would ask about every name, so that none is looked up."""

    def __init__(self):
        self.names = []

    def ask(self, runner, name):
        self.names.append(name)
        return Permit(0, allowed=True, undecided=True)


def test_a_question_is_read_in_one_spelling():
    assert parse_question(query(b"Docs.Example.TEST", 28))[:2] == ("docs.example.test", 28)
    longest = b".".join([b"a" * 63] * 3 + [b"a" * 61])
    assert parse_question(query(longest))[0] == longest.decode()


@pytest.mark.parametrize(
    "bad",
    [
        b"",
        query(b"cut.test")[:-1],
        query(b"a" * 64),
        query(b".".join([b"a" * 63] * 3 + [b"a" * 62])),
        query(b"a_b.test").replace(b"_", b"."),  # One label that would read as two.
        *(query(b"a%cb.test" % byte) for byte in b"\0\n :%*\xe9"),
        query(b"x")[:12] + b"\xc0\x0c\0\1\0\1",  # A pointer to itself.
    ],
)
def test_a_malformed_question_is_refused(bad):
    assert parse_question(bad) is None


def test_any_bytes_get_an_answer_and_only_the_plain_name_in_them_reaches_the_gate():
    chance, gate = random.Random(53), Undecided()
    resolver = Resolver(gate, None, (), set())
    for _ in range(10_000):
        data = bytearray(query(b".".join([b"x" * chance.randint(1, 70)] * chance.randint(1, 5)) + b".invalid"))
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice((0, 1, 1, 600))] = chance.randbytes(chance.randrange(3))
        asked = len(gate.names)
        answer = resolver.answer(bytes(data), None)
        assert answer.startswith(data[:2])
        assert answer[2] & 0x80
        assert 12 <= len(answer) <= 512
        for name in gate.names[asked:]:
            assert re.fullmatch(r"[a-z0-9_.-]{1,253}", name)
            assert data[12:].lower().startswith(query(name.encode())[12:-4])
    assert 1000 < len(gate.names) < 9000


def test_old_addresses_make_room_for_new_ones():
    resolver = Resolver(Undecided(), None, (), set())

    def look_up(name):
        answer = resolver.answer(query(name.encode()), None)
        assert answer[7] == 1  # The number of records.
        return SocketAddress(answer[-4:], 80)

    kept, dropped = look_up("kept.invalid"), look_up("dropped.invalid")
    for number in range(66_000):
        last = look_up(f"{number}.invalid" if number % 1000 else "kept.invalid")
    assert [resolver.name_of(to) for to in (kept, dropped, last)] == ["kept.invalid", dropped.address, "65999.invalid"]
    assert resolver.is_placeholder(look_up("dropped.invalid")) and not resolver.is_placeholder(dropped)
