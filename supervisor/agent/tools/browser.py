"""The browser tool. `gate/browser.py` judges each operation and carries it out."""

from binascii import b2a_base64
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from moh.supervisor.agent.tools import web
from moh.supervisor.agent.tools.paths import Path, abbreviated, expanded
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import Image
from moh.supervisor.gate.browser import Operation
from moh.supervisor.gate.clearance import Clearance
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import Changed, Stale, WriteBytes

_NEEDS = {
    "navigate": ("url",),
    "click": ("ref",),
    "type": ("ref", "text"),
    "select": ("ref", "text"),
    "press": ("key",),
    "upload": ("ref", "path"),
    "download": ("ref", "path"),
}
_ARGUMENTS = _NEEDS | {  # All that each action uses.
    "snapshot": ("offset",),
    "read": ("ref", "offset"),
    "console": ("offset",),
    "scroll": ("direction", "ref"),
    "back": (),
    "screenshot": ("path",),
    "press": ("key", "ref"),
}
_IMAGE_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg"}


class BrowserTool(Tool, frozen=True):
    """Drives a headless Chromium, which keeps its page and cookies between calls and can reach servers that you
    started. To look: navigate{url}, snapshot (the page as a tree, with a ref for each element), read{ref?} (its text),
    console, scroll{direction or ref}, back, screenshot{path?} (also saves it, as .png or .jpg). To act, which may need
    the person's yes: click{ref}, type{ref, text} (replaces a field's content), select{ref, text} (an option),
    press{key, ref?}, upload{ref, path}, download{ref, path} (clicks, and saves the file). Only snapshot and read return
    the page, so put one in the same reply as a navigate or an act."""

    name = "browser"
    arguments_by_action = _ARGUMENTS
    may_be_empty = ("text",)  # Typing an empty text clears a field.

    action: Literal[
        "navigate", "snapshot", "read", "console", "scroll", "back", "screenshot",
        "click", "type", "select", "press", "upload", "download",
    ]  # fmt: skip
    url: web.Address | None = None
    ref: (
        Annotated[str, Meta(pattern=r"^(f[0-9]{1,9})?e[0-9]{1,9}\Z", description="From the last snapshot: e7.")] | None
    ) = None
    text: Annotated[str, Meta(max_length=100_000)] | None = None
    key: Annotated[str, Meta(min_length=1, max_length=100, description="Such as Enter or Control+a.")] | None = None
    path: Path | None = None
    direction: Literal["down", "up"] = "down"
    offset: web.Offset = 0

    def summary(self) -> str:
        return " ".join(filter(None, (self.action, self.url, self.ref, self.key, self.path)))

    def edited(self, text: str) -> Self:
        return replace(self, url=text.strip()) if self.action == "navigate" else replace(self, text=text)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        if missing := [name for name in _NEEDS.get(self.action, ()) if getattr(self, name) is None]:
            raise StepFailed(f"{self.action} needs {' and '.join(missing)}")
        if self.action == "scroll" and self.ref and self.direction == "up":
            raise StepFailed("scroll takes a direction or a ref, not both")
        operation = Operation(self.action, self._operand(), self.ref, self.path and expanded(context, self.path))
        done, saving = await context.gate.browse(step, operation, context.seen.version)
        text = await self._save(context, saving) if saving else done.text
        image = None
        if self.action == "screenshot":
            image = Image(f"image/{operation.text}", b2a_base64(done.content, newline=False).decode())
        shown = web.part(context.redactor, text, self.offset)
        return ToolOutput(f"Page: {done.tab[:2000]}\n{shown}".strip(), image=image)

    def _operand(self) -> str:
        if self.action == "screenshot":
            return _image_format(self.path)
        return {"navigate": self.url, "scroll": self.direction, "press": self.key}.get(self.action, self.text) or ""

    async def _save(self, context: ToolContext, clearance: Clearance[WriteBytes]) -> str:
        path, content = clearance.request.path, clearance.request.content
        reply: Changed | Stale = await context.sandbox.run(clearance, Changed, Stale)
        if isinstance(reply, Stale):
            raise StepFailed(
                f"the {self.action} was not saved: it would replace a file that you have not seen. Name another path"
            )
        if not context.redactor.finds(content.decode(errors="replace")):
            context.seen.wrote(path, reply.after)
        return f"Wrote {len(content)} bytes to {abbreviated(context, path)}"


def _image_format(path: str | None) -> str:
    if suffix := next((each for each in _IMAGE_FORMATS if (path or ".jpg").lower().endswith(each)), None):
        return _IMAGE_FORMATS[suffix]
    raise StepFailed(f"a screenshot's path must end in one of {', '.join(_IMAGE_FORMATS)}")
