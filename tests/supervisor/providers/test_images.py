"""Several images in a user message and in a tool result, from the log to each protocol's request."""

import io
import json
import re

import msgspec
import pytest

from moh.supervisor.conversations.events import AssistantMessage, Call, Image, Message, ToolResult, UserMessage
from moh.supervisor.conversations.reading import events_in
from moh.supervisor.conversations.writing import json_line
from moh.supervisor.providers.bodies import Bodies
from moh.supervisor.providers.model import ModelFailure, size
from tests.supervisor.conversations.samples import EXAMPLE, history_of
from tests.supervisor.providers.service import DROP, Answer, answered, body, dialect, error, good, request
from tests.supervisor.providers.streams import STREAMS

KINDS = [*STREAMS, "ollama"]
IMAGES = [Image("image/png", f"picture{number}") for number in range(6)]
MESSAGES = [
    UserMessage("compare", tuple(IMAGES[:2])),
    UserMessage("", (IMAGES[2],)),
    AssistantMessage("", (Call("c1", "browser", "{}"),)),
    ToolResult("c1", "browser", "ok", "two pages", image=IMAGES[3], more_images=tuple(IMAGES[4:])),
]


def test_the_log_and_the_history_keep_every_image():
    opening = EXAMPLE.read_bytes().splitlines(keepends=True)[0]
    log = io.BytesIO(opening + b"".join(map(json_line, MESSAGES)))
    assert history_of(events_in(log, "a.jsonl")).messages == MESSAGES


def test_each_image_counts_toward_a_messages_size():
    one = size(UserMessage("", (IMAGES[0],)))
    assert one > 1000
    assert size(MESSAGES[0]) == len("compare") + 2 * one
    assert size(MESSAGES[-1]) == len("two pages") + 3 * one


@pytest.mark.parametrize("kind", KINDS)
def test_every_image_is_sent_once_and_in_order(kind):
    assert re.findall(r"picture\d", json.dumps(body(kind, *MESSAGES))) == [image.base64 for image in IMAGES]


@pytest.mark.parametrize("messages", [MESSAGES[:2], MESSAGES], ids=["user", "user and tool"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_takes_no_images_gets_a_note_for_each(kind, messages):
    bodies, asked = Bodies(dialect(kind)), request(*messages)
    count = len(shown(bodies.encode(asked)))
    assert bodies.images.leave_out_others(messages, "this model does not support images")
    sent = bodies.encode(asked)
    assert (len(shown(sent)), sent.count(b"An image was left out")) == (0, count)


def shown(sent):
    return re.findall(r"picture(\d+|X)", str(sent))


def look(*names, status="ok", padding=0):
    """A step whose result has these images."""
    images = tuple(Image("image/png", f"picture{name}" + "=" * padding) for name in names)
    call = Call(f"c{names[0]}", "read", "{}")
    return [AssistantMessage("", (call,)), ToolResult(call.id, "read", status, "seen", more_images=images)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_steps_image_is_sent_too(kind):
    assert shown(body(kind, *look(1, status="error"))) == ["1"]


@pytest.mark.parametrize(
    ("vendor", "padding", "steps", "most"), [(None, 0, 230, 100), ("mistral", 0, 30, 8), (None, 1_900_000, 14, 8)]
)
def test_the_oldest_make_room_and_the_past_seldom_changes(vendor, padding, steps, most):
    bodies, history, before, changes = Bodies(dialect("openai-compat", vendor)), [UserMessage("go")], b"", 0
    for step in range(steps):
        history += look(step, padding=padding)
        sent = bodies.encode(request(*history))
        count = sent.count(b"base64,picture")
        assert min(step + 1, most // 2) <= count <= most and b"picture%d" % step in sent
        assert sent.count(b"to make room") == step + 1 - count
        changes += not sent.startswith(before[:-2])
        before = sent
    assert changes <= 2 * steps // most
    assert sent == Bodies(dialect("openai-compat", vendor)).encode(request(*history))


def test_new_images_that_fit_are_all_sent():
    assert shown(body("openai-compat", *look(1, 2), *look(*range(3, 11)), vendor="mistral")) == [
        *map(str, range(3, 11))
    ]


REFUSALS = [
    error(400, "Could not process image"),
    error(400, "image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes"),
    error(422, "Unprocessable"),
    error(413, "<html>Entity Too Large</html>"),
    error(500, "Internal Server Error"),
    Answer([DROP]),
]


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize("kind", STREAMS)
async def test_only_the_refused_image_is_left_out_also_after_a_resume(kind, refusal, serve, talk, clock):
    service = await serve(lambda sent: refusal if "X" in shown(sent) else good(kind))
    ours, history = talk(a=(kind, service.url)), [UserMessage("go"), *look(1)]
    await ours.ask(*history)
    history += look(2, "X", 3)
    history += answered((await ours.ask(*history)).message) + look(4)
    asked = len(service.requests)
    await ours.ask(*history)
    await talk(a=(kind, service.url)).ask(*msgspec.json.decode(msgspec.json.encode(history), type=list[Message]))
    later, resumed = service.requests[asked:]
    assert later.body == resumed.body
    assert shown(later.body) == ["1", "2", "3", "4"] and str(later.body).count("the service refused it") == 1


@pytest.mark.parametrize("refusal", [*REFUSALS[:4], error(400, "prompt is too long")])
async def test_the_persons_own_image_does_not_block_the_first_request(refusal, serve, talk):
    service = await serve(lambda sent: refusal if shown(sent) else good("anthropic"))
    await talk(a=("anthropic", service.url)).ask(MESSAGES[0])
    assert service.requests[-1].body["max_tokens"] == 64_000


async def test_a_server_that_takes_one_image_gets_the_newest(serve, talk):
    service = await serve(lambda sent: error(400, "At most 1 image(s) may be provided") if shown(sent)[1:] else good())
    ours, history = talk(a=("openai-compat", service.url)), [UserMessage("go")]
    for names in ([1], [2], [3, 4, 5]):
        history += look(*names)
        await ours.ask(*history)
        assert shown(service.requests[-1].body) == [str(names[-1])]


async def test_images_come_back_if_they_were_not_to_blame(serve, talk):
    service = await serve(error(400, "tool calls are not supported"))
    ours = talk(a=("openai-compat", service.url))
    with pytest.raises(ModelFailure, match="tool calls"):
        await ours.ask(*MESSAGES)
    service.answers = [good()]
    await ours.ask(*MESSAGES)
    assert len(shown(service.requests[-1].body)) == len(IMAGES)


async def test_a_busy_service_costs_no_image(serve, talk, clock):
    service = await serve(*[error(529, "Overloaded")] * 4, good())
    await talk(a=("openai-compat", service.url)).ask(*MESSAGES)
    assert {len(shown(each.body)) for each in service.requests} == {len(IMAGES)}
