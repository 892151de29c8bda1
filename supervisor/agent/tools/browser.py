"""The browser tool. `gate/browser.py` judges each operation and carries it out."""

from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from moh.supervisor.agent.tools import web
from moh.supervisor.agent.tools.paths import Path, abbreviated, expanded
from moh.supervisor.agent.tools.pictures import caption, image_of
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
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
    "resize": ("width", "height"),
    "evaluate": ("script",),
}
_ARGUMENTS = _NEEDS | {  # All that each action uses.
    "snapshot": ("offset",),
    "read": ("ref", "offset"),
    "console": ("offset",),
    "scroll": ("direction", "ref"),
    "back": (),
    "screenshot": ("path",),
    "press": ("key", "ref"),
    "evaluate": ("script", "ref"),
}
_IMAGE_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg"}
_MAX_RESULT = 20_000  # Characters of a script's result.
_Pixels = Annotated[int, Meta(ge=100, le=4000)]


class BrowserTool(Tool, frozen=True):
    """Drives a headless Chromium, which keeps its page and cookies between calls and can reach servers that you
    started. To look: navigate{url}, snapshot (the page as a tree, with a ref for each element), read{ref?} (its text),
    console, scroll{direction or ref}, back, resize{width, height}, screenshot{path?} (also saves it, as .png or .jpg).
    To act, which may need the person's yes: click{ref}, type{ref, text} (replaces a field's content), select{ref, text}
    (an option), press{key, ref?}, upload{ref, path}, download{ref, path} (clicks, and saves the file),
    evaluate{script, ref?} (JavaScript, with the ref as `element`; returns its value). Only snapshot and read return
    the page, so put one in the same reply as a navigate or an act."""

    name = "browser"
    arguments_by_action = _ARGUMENTS
    may_be_empty = ("text",)  # Typing an empty text clears a field.

    action: Literal[
        "navigate", "snapshot", "read", "console", "scroll", "back", "resize", "screenshot",
        "click", "type", "select", "press", "upload", "download", "evaluate",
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
    width: _Pixels | None = None
    height: _Pixels | None = None
    script: Annotated[str, Meta(max_length=100_000)] | None = None

    def summary(self) -> str:
        size = self._operand() if self.action == "resize" else None
        return " ".join(filter(None, (self.action, self.url, self.ref, self.key, self.path, size, self.script)))

    def edited(self, text: str) -> Self:
        if self.action == "navigate":
            return replace(self, url=text.strip())
        return replace(self, script=text) if self.action == "evaluate" else replace(self, text=text)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        if missing := [name for name in _NEEDS.get(self.action, ()) if getattr(self, name) is None]:
            raise StepFailed(f"{self.action} needs {' and '.join(missing)}")
        if self.action == "scroll" and self.ref and self.direction == "up":
            raise StepFailed("scroll takes a direction or a ref, not both")
        if self.url:
            await web.await_server(context.jobs, self.url)
        operation = Operation(self.action, self._operand(), self.ref, self.path and expanded(context, self.path))
        done, saving = await context.gate.browse(step, operation, context.seen.version)
        text = await self._save(context, saving) if saving else done.text
        if self.action == "evaluate" and len(text := context.redactor.hide(text)) > _MAX_RESULT:
            text = f"{text[:_MAX_RESULT]}\n[The result is cut at {_MAX_RESULT:,} characters.]"
        if (picture := done.picture) and picture.shown_size != picture.size:
            step.note(caption(picture))
        shown = web.part(context.redactor, text, self.offset)
        return ToolOutput(f"Page: {done.tab[:2000]}\n{shown}".strip(), image=image_of(picture) if picture else None)

    def _operand(self) -> str:
        if self.action == "screenshot":
            return _image_format(self.path)
        if self.action == "resize":
            return f"{self.width}x{self.height}"
        operands = {"navigate": self.url, "scroll": self.direction, "press": self.key, "evaluate": self.script}
        return operands.get(self.action, self.text) or ""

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
