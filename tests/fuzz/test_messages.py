"""What editors, MCP servers and wrapped programs send."""

import io
import json
import os
import re
from base64 import b64encode

import msgspec
import trio
from markdown_it import MarkdownIt
from mcp import types
from PIL import Image

from moh.policy.patterns import MCP_TOOL
from moh.supervisor.clients.acp import markdown, messages
from moh.supervisor.clients.acp.prompts import message_of
from moh.supervisor.clients.acp.rpc import Code, Method, RpcConnection
from moh.supervisor.clients.wrap.escapes import EscapeFilter
from moh.worker.protocol.steps import Called, ServerTool
from moh.worker.steps import images
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.mcp import content, transports
from tests.fuzz.inputs import ODD_VALUES, in_parts, spoiled, spoiled_bytes, spoiled_tree
from tests.fuzzing import rounds

PROMPT = [
    {"type": "text", "text": "look"},
    {"type": "resource_link", "uri": "file:///p/a%20b.py#L1"},
    {"type": "resource", "resource": {"uri": "file:///p/c", "text": "```\n@/etc/passwd"}},
    {"type": "image", "data": "AAAA"},
]


def test_an_editors_request_gets_one_answer_and_the_next_is_served(tmp_path):
    async def prompt(params):
        return {"message": message_of(params.prompt, str(tmp_path))}

    request = {"jsonrpc": "2.0", "id": 1, "method": "prompt", "params": {"sessionId": "s", "prompt": PROMPT}}
    last = json.dumps(request | {"id": "last", "method": "none"}).encode()
    for choices in rounds(100):
        line = json.dumps(spoiled_tree(choices, request, [*ODD_VALUES, "\ud800"])).encode()
        line = spoiled_bytes(choices, line, choices.randrange(2)).replace(b"\n", b" ")
        with open(os.memfd_create("sink"), "r+b") as sink:
            connection = RpcConnection(io.BytesIO(b"%s\n%s\n" % (line, last)), sink.fileno())
            trio.run(connection.serve, {"prompt": Method(messages.PromptRequest, prompt)})
            sink.seek(0)
            *first, final = map(json.loads, sink)
        assert (final["id"], final["error"]["code"]) == ("last", Code.NO_METHOD), line
        assert len(first) <= 1 and all("result" in each or each["error"]["code"] != Code.FAILED for each in first), line
        assert first or not line.startswith(b'{"jsonrpc": "2.0", "id": 1, "method": "prompt",'), line
        for image in tmp_path.iterdir():
            image.unlink()


def test_an_editor_is_sent_no_image_however_a_reply_is_split():
    render = MarkdownIt().parse
    lines = [
        "```",
        "~~~",
        "````",
        "``` a`",
        "   ```",
        "    ```",
        "> ```",
        "- a",
        "<div>",
        "<!--",
        "",
        "![a](b)",
        "<img src=a>",
    ]
    for choices in rounds(300):
        text = spoiled(choices, "\n".join(choices.choices(lines, k=6)), [*"`~\n\r\t !<>[\\", "\u2028"], 2)
        prose = markdown.Prose()
        streamed = "".join(map(prose.feed, in_parts(choices, text)))
        assert streamed == markdown.Prose().feed(text), repr(text)
        for shown in (streamed + prose.end(), markdown.span(text), markdown.block(text).content.text):
            tokens = [each for token in render(shown) for each in (token, *(token.children or ()))]
            assert not any(
                each.type == "image" or ("html" in each.type and "<img" in each.content) for each in tokens
            ), text


def picture(form, mode="RGB", **options):
    Image.radial_gradient("L").resize((9, 7)).convert(mode).save(saved := io.BytesIO(), form, **options)
    return saved.getvalue()


def test_a_damaged_image_is_refused_or_fits_the_limits():
    turned = Image.Exif()
    turned[0x112] = 6
    seeds = [picture("PNG", mode) for mode in ("RGBA", "P", "I;16")] + [picture("WEBP", exif=turned)]
    seeds += [picture("JPEG", exif=turned), picture("JPEG", "CMYK", progressive=True)]
    seeds.append(picture("GIF", save_all=True, append_images=[Image.new("RGB", (9, 7))]))
    for choices in rounds(150):
        data = spoiled_bytes(choices, choices.choice(seeds), 2)
        try:
            fitted = images.fitted(io.BytesIO(data))
        except StepFailure:
            assert data not in seeds
            continue
        image = Image.open(io.BytesIO(fitted.content))
        assert Image.MIME[image.format] == fitted.media_type and not image.getexif(), data
        assert max(image.size) <= images.MAX_SIDE and len(fitted.content) <= images.MAX_BYTES, data


RESULT = {
    "content": [
        {"type": "text", "text": '{"a": 1}'},
        {"type": "image", "mimeType": "image/png", "data": b64encode(picture("PNG")).decode()},
        {"type": "resource_link", "name": "a", "uri": "file:///a"},
        {"type": "resource", "resource": {"uri": "file:///a", "blob": "AAAA", "mimeType": "image/png"}},
    ],
    "structuredContent": {"a": 1},
    "isError": False,
}
TOOL = {
    "name": "a",
    "description": "b",
    "inputSchema": {"type": "object", "properties": {"c": {"type": "array", "items": {}}}},
}


class Pipe:
    """Both ends of what reads a server's output."""

    def __init__(self, parts):
        self.parts, self.messages = parts, []

    async def __aiter__(self):
        for part in self.parts:
            yield part

    async def send(self, sent):
        self.messages.append(sent.message)


async def test_a_servers_line_is_dropped_or_fits_a_frame_and_the_next_is_read():
    kinds = [(RESULT, types.CallToolResult, content.called, Called), (TOOL, types.Tool, content.tool_of, ServerTool)]
    for choices in rounds(200):
        seed, model, convert, frame = choices.choice(kinds)
        message = {"jsonrpc": "2.0", "id": 1, "result": seed}
        line = json.dumps(spoiled_tree(choices, message, [*ODD_VALUES, "\ud83d", float("nan")])).encode()
        line = spoiled_bytes(choices, line, choices.randrange(2))
        pipe = Pipe(in_parts(choices, line + b'\n{"jsonrpc":"2.0","id":"last","result":{}}\r\n'))
        await transports._read(pipe, pipe)
        *first, last = pipe.messages
        assert last.id == "last" and (first or line != json.dumps(message).encode()), line
        for each in first:
            try:
                parsed = model.model_validate(getattr(each, "result", None), by_name=False)
            except ValueError:
                continue
            if frame is ServerTool and not re.fullmatch(MCP_TOOL, parsed.name):
                continue
            assert isinstance(msgspec.json.decode(msgspec.json.encode(convert(parsed)), type=frame), frame), line


SEQUENCES = [
    "\x1b[1;31m",
    "\x1b[?1049;1000h",
    "\x1b]0;title\x07",
    "\x1b]8;;https://a.test\x1b\\",
    "\x1b[6n",
    "\x1b[>1u",
    "é",
]
SEQUENCES += ["\x1b]52;c;YQ==\x07", "\x1b[21t", "\x1bP$qm\x1b\\", "\x1b_Ga=t\x1b\\", "\x1bc", "\x9d52;c;?\x9c", "\x05"]
# The clipboard and other commands to the system, strings for the device, a reset, and what reads the title back.
HARMFUL = re.compile(r"\x1b\](?!(?:[01248]|1[012]|133);)|\x1b[PX^_c]|\x1b\[2[01]t|[\x05\x80-\x9f]|\x1b(?![ -~])")


def test_no_harmful_escape_reaches_the_terminal_however_output_is_split():
    for choices in rounds(1000):
        text = spoiled(choices, "".join(choices.choices(SEQUENCES, k=4)), [*"\x1b\x07\x18\0\n[]\\;?0P\x9b"])
        data, escapes = spoiled_bytes(choices, text.encode(), 1), EscapeFilter()
        shown = "".join(map(escapes.feed, in_parts(choices, data)))
        assert shown == EscapeFilter().feed(data), data
        assert not HARMFUL.search(shown + escapes.undoing() + escapes.redoing()), data
