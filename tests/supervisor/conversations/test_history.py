from datetime import UTC, datetime

from moh.supervisor.conversations import store
from moh.supervisor.conversations.events import (
    Compaction,
    Echo,
    InstructionsRead,
    PermissionGranted,
    PermissionRequested,
    Rewound,
    ToolCall,
    ToolResult,
    UserMessage,
)
from moh.supervisor.conversations.history import NEVER_STARTED, OUTCOME_UNKNOWN
from tests.fuzzing import rounds
from tests.supervisor.conversations.samples import EXAMPLE, assert_paired, history_of, reply, step

VERDICT = ("a", "bash:ls", None, "default", "")


def unanswered(*events):
    return [(result.call_id, result.output) for result in history_of(events).unanswered()]


def test_messages_are_the_events_themselves():
    events = [UserMessage("go"), *step("a"), *step("a")]
    assert list(map(id, history_of(events).messages)) == [id(e) for e in events if not isinstance(e, ToolCall)]


def test_messages_are_paired_at_every_moment():
    events = store.read(str(EXAMPLE))
    for count in range(len(events) + 1):
        assert_paired(history_of(events[:count]).messages)


def test_the_example_brings_back_rules_past_a_compaction():
    history = history_of(store.read(str(EXAMPLE)))
    assert history.remembered == ["bash:make check"]


def test_only_a_call_that_may_have_run_has_an_unknown_outcome():
    taken, asked, granted = ToolCall("a", "bash", "ls"), PermissionRequested(*VERDICT), PermissionGranted(*VERDICT)
    assert unanswered(reply("a", "b"), taken) == [("a", OUTCOME_UNKNOWN), ("b", NEVER_STARTED)]
    assert unanswered(reply("a"), taken, asked) == [("a", NEVER_STARTED)]
    assert unanswered(reply("a"), taken, asked, granted) == [("a", OUTCOME_UNKNOWN)]
    assert unanswered(reply("a"), taken, granted, asked) == [("a", OUTCOME_UNKNOWN)]


def test_an_id_may_repeat_across_replies_and_within_one():
    assert unanswered(*step("a"), reply("a")) == [("a", NEVER_STARTED)]
    first, second = (ToolResult("a", "bash", "ok", text) for text in "12")
    assert unanswered(reply("a", "a"), first) == [("a", NEVER_STARTED)]
    assert history_of([reply("a", "a"), first, second]).messages[1:] == [first, second]


def test_the_persons_command_joins_as_their_message():
    call = ToolCall("p", "bash", "make", by="person")
    assert unanswered(call) == [("p", OUTCOME_UNKNOWN)]
    history = history_of([request := UserMessage("go"), call, ToolResult("p", "bash", "error", "no rule", 2)])
    assert history.messages[1].text == "[I ran a command myself: exit code 2]\n$ make\nno rule"
    assert history.request is request


def test_compaction_keeps_the_request_and_drops_echoes():
    signed, result = reply("b", echo=Echo("a/b", ["signature"])), ToolResult("b", "bash", "ok", "")
    events = [UserMessage("old"), UserMessage("latest"), *step("a"), signed, result, Compaction("notes", kept=2)]
    request, summary, stripped, kept = history_of(events).messages
    assert (request.text, summary.text[-5:], stripped.calls, stripped.echo) == ("latest", "notes", signed.calls, None)
    assert kept is result


def test_a_rewind_leaves_the_history_as_if_the_rest_had_never_happened():
    for rng in rounds(100):
        logged, standing = [], []
        for number in range(30):
            requests = [event for event in standing if isinstance(event, UserMessage)]
            if requests and rng.random() < 0.2:
                logged.append(Rewound((request := rng.choice(requests)).ts, request.text))
                del standing[standing.index(request) :]
            else:
                request = UserMessage(str(number), ts=datetime.fromtimestamp(number, UTC))
                events = rng.choice([[request], step("a"), [reply("a")], [Compaction(str(number), rng.randrange(4))]])
                logged += events
                standing += events
            got, expected = history_of(logged), history_of(standing)
            for part in ("messages", "request", "requests", "summary"):
                assert getattr(got, part) == getattr(expected, part)


def test_compaction_keeps_the_turns_first_message_and_its_corrections_and_a_rewind_unpins():
    first, correction = UserMessage("go"), UserMessage("no push", steering=True, ts=datetime.fromtimestamp(1, UTC))
    events = [UserMessage("old"), first, *step("a"), correction, InstructionsRead("a/AGENTS.md", "tabs"), *step("b")]
    *pinned, instructions, _ = history_of([*events, Compaction("notes", 0)]).messages
    assert (pinned, instructions.text[-4:]) == ([first, correction], "tabs")
    assert history_of([*events, Rewound(correction.ts, ""), Compaction("notes", 0)]).messages[:-1] == [first]
