"""The messages on a runner's socket: a step's request and its reply."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from moh.policy.patterns import MCP_TOOL
from moh.worker.protocol.frames import Message

MAX_TRANSFER = 20 << 20  # Of an upload or a download, which fits a frame as Base64.
MAX_TOOLS = 2000  # Of one MCP server.
ABSENT, UNREADABLE = "absent", "unreadable"  # The versions of a file whose content has no hash.
DRAFT_SUFFIX = ".moh-draft"  # Of a file that is written whole, and then renamed.
BETWEEN_EDITS = "\n======== next edit ========\n"


class RunShell(Message, frozen=True):
    command: str
    inspect: bool = False


class ReadFile(Message, frozen=True):
    path: str
    offset: int
    limit: int
    column: int = 1  # From 2 on, the rest of the line `offset` is read, and no other.


class Replacement(Struct, frozen=True):
    old: str
    new: str
    everywhere: bool = False


class Replace(Struct, frozen=True):
    """An edit. Each of its parts is matched against the file as it was before any of them."""

    parts: tuple[Replacement, ...]

    @property
    def old(self) -> str:
        return BETWEEN_EDITS.join(part.old for part in self.parts)

    @property
    def new(self) -> str:
        """All that it writes, as one text for extensions to judge and for the person to edit."""
        return BETWEEN_EDITS.join(part.new for part in self.parts)


class ChangeFile(Message, frozen=True):
    path: str
    change: str | Replace  # The whole content, or an edit.
    preview: bool = False  # Answer with a Preview and change nothing.
    previewed_version: str | None = None  # Any other version gets Stale.
    model_version: str | None = None  # For a write that nobody was shown: Stale if it would lose another version.


class Search(Message, frozen=True):
    path: str
    glob: str | None
    pattern: str | None  # With none, the files are only listed.
    context: int = 0  # Lines to show before and after each match.


class ReadBytes(Message, frozen=True):
    path: str


class WriteBytes(Message, frozen=True):
    path: str
    content: bytes
    model_version: str | None  # As in ChangeFile.


class FetchPage(Message, frozen=True):
    """One request. A redirect is not followed."""

    url: str


class StartBrowser(Message, frozen=True):
    chromium: str


class Aim(Message, frozen=True):
    """Picks what the next Operate works on. With no ref, an act gets the focused element and a look the whole tab."""

    ref: str | None
    acts: bool = False
    root: bool = False  # With no ref, the act gets the top frame's root element instead.


class Describe(Message, frozen=True):
    """Asks for the element's name. If it has another by the next Operate, that gets Stale."""


class Operate(Message, frozen=True):
    verb: str
    text: str = ""  # The address, text, option, key, direction, script, size, file name or image format.
    content: bytes = b""  # Of an upload.


class Proceed(Message, frozen=True):
    allowed: bool


class StartServer(Message, frozen=True):
    """An MCP server, by its command or its address. The reply is a ToolList."""

    version: str  # moh's.
    command: tuple[str, ...] = ()
    cwd: str = "/"
    env: tuple[tuple[str, str], ...] = ()
    url: str | None = None
    headers: tuple[tuple[str, str], ...] = ()


class ServerTool(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=rf"\A{MCP_TOOL}\Z")]
    description: str
    schema: dict[str, Any]
    is_portable: bool  # Every model service takes its schema.


class CallTool(Message, frozen=True):
    tool: ServerTool  # As it was cleared. If the server now lists it otherwise, the reply is a ToolList.
    arguments: dict[str, Any]


class CancelCall(Message, frozen=True):
    """It has no reply of its own. The call gets its one reply either way."""


ServerRequest = StartServer | CallTool | CancelCall
BrowserRequest = StartBrowser | Aim | Describe | Operate | Proceed
FileRequest = ReadFile | ChangeFile | Search | ReadBytes | WriteBytes
StepRequest = RunShell | FileRequest | FetchPage | BrowserRequest | ServerRequest


class Exited(Message, frozen=True):
    code: int
    lingering: bool  # It left processes running. The runner takes no more requests, and closes after the last.


class Text(Message, frozen=True):
    text: str


class Excerpt(Message, frozen=True):
    """Numbered lines of a file or a folder."""

    text: str
    start: int
    stop: int | None  # The first line that is left out, if there is one.
    version: str | None  # Of the whole file. None unless the lines are shown as they are.


class LinePart(Message, frozen=True):
    before: str  # What leads up to it, by which a key that it starts within can be known.
    text: str
    goes_on: bool


class Picture(Message, frozen=True):
    """An image as the model gets it. Sizes are a width and a height, in pixels."""

    media_type: Literal["image/png", "image/jpeg"]
    content: bytes
    size: tuple[int, int]
    shown_size: tuple[int, int]
    is_animated: bool


class Preview(Message, frozen=True):
    diff: str
    version: str


class Changed(Message, frozen=True):
    """The file's versions."""

    before: str
    after: str
    places: int = 0  # How many an edit changed.


class Stale(Message, frozen=True):
    pass


class Failed(Message, frozen=True):
    why: str


class Bytes(Message, frozen=True):
    content: bytes


class Page(Message, frozen=True):
    status: int
    text: str


class PageRedirect(Message, frozen=True):
    url: str


class AimedFrame(Message, frozen=True):
    url: str  # Of the frame that was aimed at.
    tab: str


class Navigating(Message, frozen=True):
    """A tab or a frame is about to load this address, and waits."""

    url: str


class Operated(Message, frozen=True):
    text: str
    tab: str  # Its address afterwards.
    sources: tuple[str, ...] = ()  # The addresses that the text and the content came from.
    content: bytes = b""  # A screenshot, or a download.
    notes: tuple[str, ...] = ()  # What pages did by themselves.
    picture: Picture | None = None  # The screenshot, as the model gets it.


class Broken(Message, frozen=True):
    """The browser, or an MCP server, is of no more use."""

    why: str


class ToolList(Message, frozen=True):
    tools: Annotated[tuple[ServerTool, ...], Meta(max_length=MAX_TOOLS)]


class CallProgress(Message, frozen=True):
    """Any number may come before a call's reply."""

    text: str


class Called(Message, frozen=True):
    text: str
    pictures: tuple[Picture, ...]
    is_error: bool


ServerReply = ToolList | CallProgress | Called
BrowserReply = AimedFrame | Navigating | Operated | Broken
FileReply = Excerpt | LinePart | Picture | Preview | Changed | Bytes
StepReply = Exited | Text | Stale | Failed | FileReply | Page | PageRedirect | BrowserReply | ServerReply
