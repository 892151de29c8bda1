import random
import re
from itertools import pairwise

import pytest

from moh.supervisor.conversations.events import Notice
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.conversations.writing import Encoder

KEY = "sk-Q7wZr2Lp9XvB4nTk8HdY"
DUMMIES = "ollama EMPTY placeholder PLACEHOLDER sk-no-key-required not-needed lm-studio dummy_key your-api-key-here"
MORE_DUMMIES = "anything whatever sk-xxxxxxxx token-abc123 sk-111111111111 not_required no-key-needed <YOUR_API_KEY>"


@pytest.mark.parametrize("dummy", f"{DUMMIES} {MORE_DUMMIES}".split())
def test_a_dummy_is_left(dummy):
    assert Redactor([dummy]).hide(f"a {dummy} b") == f"a {dummy} b"


@pytest.mark.parametrize("key", [KEY, "correct-horse-battery", "sk-test-0123456789", "hunter22", "qwzrlpxvbntkhdyq"])
def test_anything_else_is_hidden(key):
    assert Redactor([key]).hide(f"a {key} b") == "a [redacted] b"


def test_a_stream_gives_the_same_however_it_is_split():
    chance, keys = random.Random(1), [KEY, KEY + "-longer", "s9s9s9s9xs"]
    redactor = Redactor(keys)
    for _ in range(500):
        text = "".join(chance.choices([*keys, "s", "sk-", KEY[:15], "é", " ", "s9"], k=8)) + "\n"
        cuts = [0, *sorted(chance.randrange(len(text)) for _ in range(chance.randrange(30))), None]
        split, whole = redactor.stream(), redactor.stream()
        shown = "".join(split.feed_text(text[start:end]) for start, end in pairwise(cuts))
        assert shown == whole.feed_text(text)
        assert not redactor.finds(shown)


@pytest.mark.parametrize("cut", range(1, len(KEY)))
def test_a_flush_within_a_key_shows_little_of_its_start_and_none_of_the_rest(cut):
    stream = Redactor([KEY]).stream()
    first = stream.feed_text(f"a {KEY[:cut]}") + stream.flush_text() + stream.flush_text()
    assert first == (f"a {KEY[:cut]}" if cut < 8 else "a [redacted]")
    assert stream.feed_text(f"{KEY[cut:]} b") == "[redacted] b"


def test_a_flush_loses_and_repeats_nothing_of_other_text():
    stream = Redactor([KEY]).stream()
    assert "".join(stream.feed_text(piece) + stream.flush_text() for piece in ("yes", "k", "ip s", "s")) == "yeskip ss"


RED, PLAIN = "\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"


def test_colours_within_a_key_do_not_hide_it_and_are_kept():
    redactor, text = Redactor([KEY]), f"K={RED}sk-{PLAIN}{KEY[3:]}\n"
    assert redactor.finds(text)
    assert redactor.hide(text) == f"K={RED}[redacted]{PLAIN}\n"
    assert redactor.hide_cut(text[:-5]) == f"K={RED}[redacted]"


def test_a_coloured_key_is_hidden_however_the_stream_is_split():
    chance, redactor = random.Random(1), Redactor([KEY])
    for _ in range(300):
        colours = ["", "", RED, PLAIN, "\x1b(B\x1b[m"]
        text = "".join(char + chance.choice(colours) for char in f"sk-s {KEY}{KEY} yes.")
        cuts = [0, *sorted(chance.randrange(len(text)) for _ in range(chance.randrange(60))), None]
        stream = redactor.stream()
        shown = "".join(stream.feed_text(text[start:end]) for start, end in pairwise(cuts))
        assert re.sub(r"\x1b.*?[mKB]", "", shown) == "sk-s [redacted][redacted] yes."
        assert shown.count("\x1b") == text.count("\x1b")


def test_a_key_with_colours_inside_is_not_saved():
    event, line = Encoder([KEY]).encode(Notice(f"{KEY[:6]}\x1b[31m{KEY[6:12]}\x1b[0m{KEY[12:]}"))
    assert event.text.startswith("[redacted]")
    assert KEY[12:].encode() not in line
