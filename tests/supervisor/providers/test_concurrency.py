"""Several conversations on one model at once, as with subagents."""

import trio

from moh.supervisor.conversations.events import Fallback, UserMessage
from moh.supervisor.providers.protocols.chat import Chat
from tests.supervisor.providers.service import Answer, answered, error, good
from tests.supervisor.providers.test_ollama import REPLY, VERSION

CHAT = "openai-compat"


async def side_by_side(ours, count, steps=1):
    async def converse(name):
        history = [UserMessage(name)]
        for _ in range(steps):
            history += answered((await ours.ask(*history, conversation=name)).message)

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(converse, f"task {number}")


async def test_interleaved_conversations_encode_each_message_once(serve, talk, monkeypatch):
    written, write = [], Chat.assistant
    monkeypatch.setattr(Chat, "assistant", lambda *arguments: written.append(1) or write(*arguments))
    service = await serve(good())
    await side_by_side(talk(a=(CHAT, service.url)), 4, steps=6)
    assert len(written) == 4 * 5
    assert {(each.body["messages"][1]["content"], len(each.body["messages"])) for each in service.requests} == {
        (f"task {number}", 2 + 3 * step) for number in range(4) for step in range(6)
    }


async def test_no_request_waits_for_anothers_connection(serve, talk, clock):
    service = await serve(Answer([100, *good().parts]))
    await side_by_side(talk(a=(CHAT, service.url)), 12)
    assert service.connections == 12


async def test_requests_that_fail_together_move_on_by_one_route(serve, talk):
    down, second, third = await serve(error(401, "no")), await serve(good()), await serve(good())
    ours = talk(a=(CHAT, down.url), b=(CHAT, second.url), c=(CHAT, third.url))
    await side_by_side(ours, 4)
    assert {(each.from_, each.to) for each in ours.of(Fallback)} == {("a/m", "b/m")}
    assert (ours.model.route, len(second.requests), third.requests) == ("b/m", 4, [])


async def test_a_limit_that_is_refused_to_all_is_lowered_once(serve, talk):
    refusal = error(400, "max_tokens: 64000 > 32000, which is the maximum allowed")
    service = await serve(lambda sent: refusal if sent["max_tokens"] > 32_000 else good("anthropic"))
    ours = talk(a=("anthropic", service.url))
    await side_by_side(ours, 4)
    await ours.ask(conversation="later")
    assert sorted(each.body["max_tokens"] for each in service.requests) == [32_000] * 5 + [64_000] * 4


async def test_ollama_is_probed_once(serve, talk):
    service = await serve(VERSION, REPLY)
    await side_by_side(talk(ollama=(CHAT, service.url)), 3)
    assert sorted(each.target for each in service.requests) == [*["/api/chat"] * 3, "/api/ps", "/api/version"]
