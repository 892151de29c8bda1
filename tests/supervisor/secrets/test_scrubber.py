import random
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote

import pytest

from moh.supervisor.secrets.scrubber import Scrubber, spellings
from tests.supervisor.secrets.hosts import SHOWN, forms


def test_however_a_reply_is_split_the_value_is_gone_and_the_rest_is_whole():
    for seed in range(300):
        chance = random.Random(seed)
        value = "".join(chance.choices("ab/+", k=chance.randint(10, 16)))  # Few letters, so that it overlaps itself.
        noise = ["a", "b", " ", value[:-1], value[1:]]
        repeats = [value, quote(value, safe=""), b64encode(f"u:{value}".encode()).decode()]
        repeats.append(urlsafe_b64encode(f"x{value}y".encode()).decode())
        reply = "".join(chance.choices(noise * 3 + repeats, k=20)).encode()
        scrubber, cuts = Scrubber(spellings(value, SHOWN)), sorted(chance.sample(range(len(reply)), len(reply) // 3))
        parts = [reply[start:end] for start, end in zip([0, *cuts], [*cuts, len(reply)], strict=True)]
        shown = b"".join(map(scrubber.feed, parts)) + scrubber.flush()
        assert shown == scrubber.clean(reply), seed
        assert value.encode() not in shown and forms(value)[1] not in shown, seed


def test_what_cannot_begin_a_value_is_not_held_back():
    scrubber = Scrubber(spellings("token-123456", SHOWN))
    assert scrubber.feed(b"data: tok\n\n") == b"data: tok\n\n"
    assert scrubber.feed(b"a tok") == b"a "
    assert scrubber.flush() == b"tok"


@pytest.mark.parametrize(
    "written",
    [
        "tok%2fen%2b12%3d%26",
        r"tok/en+12\u003d\u0026",  # Gson
        r"tok/en+12=\u0026",  # Go's JSON
        r"tok/en\u002B12=\u0026",  # .NET
        "tok/en&#43;12=&amp;",  # Go's HTML
    ],
)
def test_the_escapes_of_common_servers_are_found(written):
    assert Scrubber(spellings("tok/en+12=&", SHOWN)).clean(written.encode()) == SHOWN.encode()
