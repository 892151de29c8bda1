"""From the SDK's tools and results to moh's own frames."""

import io
import json
import re
from base64 import b64decode
from typing import Any

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from mcp import types
from PIL import ImageFile

from moh.worker.protocol.steps import Called, Picture, ServerTool
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.images import fitted

MAX_PICTURES = 4
MAX_DESCRIPTION = 4000  # Characters.
_KEPT = 500_000  # Characters at each end of a result. The supervisor cuts further, once it has hidden keys.
_SCHEMAS = Draft202012Validator(Draft202012Validator.META_SCHEMA)
_NOT_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "not", "$ref")

ImageFile.LOAD_TRUNCATED_IMAGES = True  # As browsers do, Pillow then passes over a bad checksum in a PNG's notes.


def tool_of(tool: types.Tool) -> ServerTool:
    schema = tool.input_schema
    return ServerTool(tool.name, (tool.description or "")[:MAX_DESCRIPTION], schema, _is_portable(schema))


def _is_portable(schema: dict[str, Any]) -> bool:
    """A model service refuses the whole request if it dislikes one tool's schema."""
    return (
        schema.get("type") == "object"
        and not any(key in schema for key in _NOT_AT_THE_TOP)
        and _SCHEMAS.is_valid(schema)
        and all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema.get("properties", ()))
        and _is_plain(schema)
    )


def _is_plain(part: object) -> bool:
    """Whether it has no reference, and each list says what it holds."""
    if isinstance(part, dict):
        is_bare_list = "array" in str(part.get("type"))[:40] and "items" not in part
        return "$ref" not in part and not is_bare_list and all(map(_is_plain, part.values()))
    return not isinstance(part, list) or all(map(_is_plain, part))


def called(result: types.CallToolResult) -> Called:
    pictures: list[Picture] = []
    parts = [_text_of(block, pictures) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(parts)
    if len(text) > 2 * _KEPT:
        text = text[:_KEPT] + text[-_KEPT:]
    return Called(text, tuple(pictures), bool(result.is_error))


def _repeats(structured: object, texts: list[str]) -> bool:
    """Servers send most results twice: as text, and as that text parsed or put under one key."""
    values = (
        [structured, *structured.values()] if isinstance(structured, dict) and len(structured) == 1 else [structured]
    )
    return any(text in values or _parsed(text) in values for text in texts)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _text_of(block: types.ContentBlock, pictures: list[Picture]) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _add_picture(block.data, pictures)
        case types.ResourceLink():
            return f"[A link to {block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            if (resource.mime_type or "").startswith("image/"):
                return _add_picture(resource.blob, pictures)
            return f"[{resource.uri} is left out: it is not text.]"
    return f"[A part of the type {block.type} is left out.]"


def _add_picture(encoded: str, pictures: list[Picture]) -> str:
    if len(pictures) == MAX_PICTURES:
        return f"[An image is left out: a result has at most {MAX_PICTURES}.]"
    try:
        pictures.append(fitted(io.BytesIO(b64decode(encoded))))
    except (StepFailure, ValueError) as why:
        return f"[An image is left out: {why}.]"
    return f"[Image {len(pictures)}]"
