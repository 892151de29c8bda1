"""Replies as each service streams them. test_sdks.py holds these to the vendors' own types and parsers."""

import json
from dataclasses import dataclass

# Python's splitlines() breaks at the last three of these characters; a stream's lines must not.
TEXT = "Let me look: é 😀 \u2028 \u2029 \x85 done"
CALLS = (("call_1", "bash", '{"command": "ls \\"a b\\""}'), ("call_2", "read", '{"path": "é.txt"}'))


@dataclass
class Said:
    """One reply. It costs 1000 input tokens, 600 read from the cache and 100 written to it, and 50 output tokens."""

    text: str = TEXT
    calls: tuple = CALLS
    thought: str | None = "hmm, files"
    stop: str = "complete"


def pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def chunk(delta, finish=None):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def chat(said):
    events = [chunk({"role": "assistant", "content": ""})]
    events += [chunk({"reasoning_content": piece}) for piece in pieces(said.thought or "")]
    events += [chunk({"content": piece}) for piece in pieces(said.text)]
    for index, (call_id, name, arguments) in enumerate(said.calls):
        first = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces(arguments)]
        events += [chunk({"tool_calls": [delta]}) for delta in (first, *rest)]
    finish = {"complete": "tool_calls" if said.calls else "stop", "truncated": "length", "refused": "content_filter"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
    usage["prompt_tokens_details"] = {"cached_tokens": 600, "cache_write_tokens": 100}
    return [*events, chunk({}, finish[said.stop]), chunk({}) | {"choices": [], "usage": usage}, "[DONE]"]


def responses(said):
    head = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": [], "status": "in_progress"}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events, output = [{"type": "created", "response": head}], []

    def add(item, empty, *steps):
        where = {"output_index": len(output)}
        events.append({"type": "output_item.added", "item": item | empty, **where})
        events.extend(step | where | {"item_id": item["id"]} for step in steps)
        events.append({"type": "output_item.done", "item": item, **where})
        output.append(item)

    if said.thought:
        item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": said.thought}
        steps = [{"type": "reasoning_summary_text.delta", "delta": piece} for piece in pieces(said.thought)]
        steps.append({"type": "reasoning_summary_text.done", "text": said.thought})
        add(item, {"encrypted_content": "partial"}, *(step | {"summary_index": 0} for step in steps))
    if said.text:
        part = {"type": "output_text", "text": said.text, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary"}
        delta = {"type": "output_text.delta", "content_index": 0, "logprobs": []}
        opening = {"type": "content_part.added", "content_index": 0, "part": part | {"text": ""}}
        add(item | {"content": [part]}, {"content": []}, opening, *(delta | {"delta": p} for p in pieces(said.text)))
    for call_id, name, arguments in said.calls:
        item = {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
        }
        add(
            item, {"arguments": ""}, *({"type": "function_call_arguments.delta", "delta": p} for p in pieces(arguments))
        )
    usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
    usage["input_tokens_details"] = {"cached_tokens": 600, "cache_write_tokens": 100}
    usage["output_tokens_details"] = {"reasoning_tokens": 20}
    reason = {"truncated": "max_output_tokens", "refused": "content_filter"}.get(said.stop)
    status = "incomplete" if reason else "completed"
    end = {"status": status, "output": output, "usage": usage, "incomplete_details": reason and {"reason": reason}}
    events.append({"type": status, "response": head | end})
    return [event | {"type": f"response.{event['type']}", "sequence_number": n} for n, event in enumerate(events)]


def messages(said):
    usage = {
        "input_tokens": 300,
        "output_tokens": 1,
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 100,
    }
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events, blocks = [{"type": "message_start", "message": message}, {"type": "ping"}], []
    if said.thought:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(said.thought)]
        deltas.append({"type": "signature_delta", "signature": "signed"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        blocks.append(({"type": "redacted_thinking", "data": "sealed"}, []))
    if said.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(said.text)]))
    for call_id, name, arguments in said.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", *pieces(arguments))]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = {"complete": "tool_use" if said.calls else "end_turn", "truncated": "max_tokens", "refused": "refusal"}
    usage = {"output_tokens": 50, "input_tokens": None}
    events.append({"type": "message_delta", "delta": {"stop_reason": reason[said.stop]}, "usage": usage})
    return [*events, {"type": "message_stop"}]


STREAMS = {"openai-compat": chat, "openai": responses, "anthropic": messages}


def sse(events):
    def framed(event):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"

    return "".join(map(framed, events)).encode()
