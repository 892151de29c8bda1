"""The pure parts: folding rows, cutting Markdown, the typing filter's timing, and what a question says."""

import math
import random
from decimal import Decimal

import pytest
import trio

from moh.policy.actions import Browse, Connect, Fetch, FileAccess, Publish, ShellCommand
from moh.policy.verdicts import Decision, Level, Verdict
from moh.supervisor.clients.interface import question_text, status, typing_filter
from moh.supervisor.clients.interface.blocks import Blocks
from moh.supervisor.clients.interface.diffs import diff_rows, patch_rows
from moh.supervisor.clients.interface.markdown import render
from moh.supervisor.clients.interface.reader import Reader
from moh.supervisor.clients.interface.rows import cells
from moh.supervisor.conversations.events import Confinement, ModelCall, Usage
from moh.supervisor.gate.client import Question
from moh.supervisor.terminal import visible
from moh.supervisor.usage.prices import cost, dollars

ASK = Verdict(Decision.ASK, None, "default", "no rule allows it")


def text(rows):
    return ["".join(part for _, part in row) for row in rows]


def test_a_command_is_shown_whole_at_any_width():
    chance = random.Random(1)
    pieces = ["rm", " ", "   ", "/", "x" * 50, "漢字", "e\u0301", "🙂", "\x1b[A", "\u202e", "\r", "\x9b", ";"]
    for _ in range(300):
        command = "".join(chance.choices(pieces, k=chance.randint(1, 40)))
        width = chance.randint(10, 90)
        span = tuple(sorted(chance.choices(range(len(command) + 1), k=2)))
        verdict = Verdict(Decision.ASK, None, "default", "", spans=(span,))
        rows = question_text.body(Question(ShellCommand(command, "/p"), verdict), "/p", width)
        assert max(map(cells, rows)) <= width
        assert "".join(row[2:] for row in text(rows) if row[0] in "$↪") == visible(command)


def test_a_space_at_a_fold_can_be_seen():
    def shown(command):
        return [row.rstrip() for row in text(question_text.body(Question(ShellCommand(command, "/p"), ASK), "/p", 10))]

    assert shown("rm -rf / tmp") == ["$ rm -rf /", "↪  tmp"]


def test_content_cannot_pass_for_a_diffs_headers():
    diff = "--- a/f\n+++ b/f\n@@ -9,2 +9,2 @@\n--- old\n+++ new\n @@ -1 +1 @@\n"
    assert text(diff_rows(diff, 80)) == [" 9 - -- old", " 9 + ++ new", "10   @@ -1 +1 @@"]


def test_the_changed_part_of_a_line_stands_out():
    rows = diff_rows("@@ -1,2 +1,2 @@\n-if a < b:\n-x = 1\n+if a <= b:\n+x = 1 \n", 80)
    assert [part for row in rows for style, part in row if "underline" in style and part] == ["=", " "]
    assert text(diff_rows("@@ -1 +1 @@\n-\tcc\n+    cc\n", 80)) == ["1 - ⇥   cc", "1 +     cc"]


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (Fetch("https://example.com/a"), "→ https://example.com/a"),
        (Browse("click", "https://example.com/"), "→ click https://example.com/"),
        (Connect("db.test", 5432, "192.0.2.1"), "address 192.0.2.1"),
        (Publish(8123), "→ localhost:8123"),
        (FileAccess("read", "/etc/hosts"), "→ /etc/hosts"),
        (ShellCommand("ls", "/p/sub"), "in      sub"),
    ],
)
def test_each_kind_of_action_is_named(action, expected):
    question = Question(action, ASK, detail="a\nwhy     forged")
    rows = text(question_text.body(question, "/p", 80) + question_text.facts(question, "/p", 80))
    assert expected in rows
    assert [row for row in rows if row.startswith("why")] == ["why     no rule allows it"]


@pytest.mark.parametrize(
    ("typed_at", "pressed_at", "covered", "answer"),
    [
        (-math.inf, 10 + typing_filter.GLANCE, False, "y"),
        (-math.inf, 10 + typing_filter.GLANCE / 2, False, ""),
        (11, 11 + typing_filter.PAUSE / 2, False, ""),
        (11, 11 + typing_filter.PAUSE, False, "y"),
        (-math.inf, 20, True, ""),
    ],
)
def test_when_a_key_answers(typed_at, pressed_at, covered, answer):
    keys = typing_filter.TypingFilter(lambda: typed_at)
    keys.show(10)
    keys.hold("y", pressed_at)
    if covered:
        keys.hide()
    assert keys.settle() == answer


def test_a_streamed_reply_looks_as_it_would_whole_and_its_tail_stays_short():
    code = "".join(f"x{n} = {n}\n" + "\n" * (n % 7 == 0) for n in range(30)) + "y = 1\n" * 60
    items = "".join(f"- item {n}\n" for n in range(30))
    reply = f"# Title\n\nSome *prose*\nwith <T>.\n\n````python\n{code}```\n````\n\nThen:\n\n{items}\n> quoted\n\nend"
    for size in (1, 7, len(reply)):
        blocks, rows = Blocks(), []
        finished = []
        for at in range(0, len(reply), size):
            finished += blocks.feed(reply[at : at + size])
            assert blocks.tail().text.count("\n") <= 25
        for block in (*finished, *blocks.feed("\n"), blocks.tail()):
            rows += [""] * (not block.continues) + text(render(block.text, 60))
        assert rows[1:] == text(render(reply, 60))
    assert "Some prose with <T>." in rows


def test_markdown_hides_nothing():
    assert text(render("[safe](https://example.com/x) &#x202e;", 80)) == ["safe (https://example.com/x) \\u202e"]
    assert "".join(text(render(f"| a |\n|---|\n| {'x' * 60} |", 30))).count("x") == 60


async def test_the_bottom_line_sums_costs_and_always_names_the_level(nursery):
    priced = ModelCall("openai", "gpt-4o", Usage(100_000, 20_000), 1, vendor="openai")
    meter, changed = status.Meter(), trio.Event()
    for call in (priced, priced, ModelCall("local", "tiny", Usage(10_000, 0), 1)):
        meter.add(call)
    nursery.start_soon(meter.price, changed.set)
    await changed.wait()
    assert str(meter) == f"250.0k tokens · over {dollars(Decimal(2) * cost(priced))}"
    jail = Confinement("landlock", 4, (), ("network",))
    for width in range(15, 160):
        row = status.line(Level.AUTO_ACCEPT, "service/" + "m" * 40, meter, jail, "", width)
        assert cells(row) <= width
        assert text([row])[0].startswith("◐ Auto-accept")
        assert width < 79 or "sandbox: 1 waived" in text([row])[0]


def test_a_patch_names_each_file_once_and_hides_no_changed_line():
    ids = f"index {'a' * 40}..{'b' * 40}"
    patch = (
        f"diff --git a/x y b/x y\n{ids} 100644\n--- a/x y\t\n+++ b/x y\t\n@@ -1 +1 @@\n--- a/z\n+++ b/z\n"
        f'diff --git "a/\\011" "b/\\011"\nnew file mode 100755\n{ids}\n'
        "diff --git a/old b/new\nrename from old\nrename to new\n"
    )
    assert text(patch_rows(patch.encode(), 79)) == [
        *("± x y", "  @@ -1 +1 @@", "  --- a/z", "  +++ b/z", ""),
        *('± "\\011"', "  new file mode 100755", ""),
        *("± a/old b/new", "  rename from old", "  rename to new"),
    ]


@pytest.mark.parametrize(("stat", "advice"), [(False, "`moh diff` prints"), (True, "`moh diff --stat` prints")])
def test_a_patch_that_is_cut_short_says_so_at_both_ends(stat, advice):
    first, *_, last = text(patch_rows(b"changed a\n" * 10_001, 200, stat=stat))
    assert first == last
    assert advice in last


def test_the_reader_shows_a_long_patch_s_start_before_it_has_laid_out_the_rest():
    reader = Reader(["patch"], "patch", lambda _, width: patch_rows(b"line\n" * 5000, width), lambda _: None)
    frames = [text(reader.draw(79, 23)[0]) for _ in range(100)]
    assert frames[0][2:-1] == ["  line"] * 20
    counts = [int(frame[-1].split()[2]) for frame in frames]
    assert counts[0] < 500
    assert counts[-1] == 5000
