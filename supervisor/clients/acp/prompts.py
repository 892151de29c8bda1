"""An editor's prompt as one message. A link to a file becomes an `@path`, which is read through the gate.

So does a pasted image, once it is saved in the jail's scratch folder. Only the jail decodes it.
"""

import os
from collections.abc import Iterable
from textwrap import indent
from urllib.parse import unquote

from moh.supervisor.clients.acp.messages import (
    EmbeddedResource,
    ImageBlock,
    PromptBlock,
    Resource,
    ResourceLink,
    TextBlock,
)
from moh.supervisor.clients.acp.rpc import Code, RpcError
from moh.supervisor.terminal import one_line


def message_of(blocks: Iterable[PromptBlock], scratch: str) -> str:
    words, embedded = "", []
    for block in blocks:
        match block:
            case TextBlock(text):
                words += text
            case EmbeddedResource(Resource(uri, str(text))):
                words += f" {one_line(uri)} "
                embedded.append(f"{one_line(uri)}, as the editor has it:\n{_fenced(text)}")
            case ResourceLink(uri):
                words += f" {_mention(uri) or one_line(uri)} "
            case ImageBlock(data) if data:
                words += f' @"{_saved(data, scratch)}" '
            case EmbeddedResource(Resource(str(uri))) if mention := _mention(uri):
                words += f" {mention} "
            case _:
                raise RpcError(Code.BAD_PARAMS, "an empty image or a binary file cannot be sent. Link to a file.")
    if not (message := "\n\n".join([words.strip(), *embedded]).strip()):
        raise RpcError(Code.BAD_PARAMS, "the prompt is empty.")
    return message


def _saved(image: bytes, scratch: str) -> str:
    path = f"{scratch}/pasted-image-{os.urandom(4).hex()}"
    with open(path, "xb") as file:  # Commands can write to that folder, and "x" follows no link of theirs.
        file.write(image)
    return path


def _mention(uri: str) -> str | None:
    address, _, lines = uri.partition("#")
    for start in ("file:///", "file://localhost/"):
        if address.startswith(start):
            path = "/" + unquote(address.removeprefix(start).partition("?")[0])
            if not set(path) & set('"\n\0'):
                return f'@"{path}" ({one_line(lines)})' if lines else f'@"{path}"'
    return None


def _fenced(text: str) -> str:
    """In a fence that the text cannot close, since an `@path` outside one would be attached."""
    fence = next((each for each in ("```", "~~~") if each not in text), None)
    return f"{fence}\n{text}\n{fence}" if fence else f"```\n{indent(text, '> ')}\n```"
