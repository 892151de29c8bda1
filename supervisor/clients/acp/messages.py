"""The protocol's messages, with only the fields that moh reads or writes."""

from typing import Literal

from msgspec import Struct

VERSION = 1


class AcpValue(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class ContentBlock(AcpValue, frozen=True, tag_field="type"):
    """A part of a prompt, of a reply or of a tool call."""


class TextBlock(ContentBlock, frozen=True, tag="text"):
    text: str


# From the editor.


class ResourceLink(ContentBlock, frozen=True, tag="resource_link"):
    uri: str


class Resource(AcpValue, frozen=True):
    uri: str
    text: str | None = None  # None for binary content.


class EmbeddedResource(ContentBlock, frozen=True, tag="resource"):
    resource: Resource


class ImageBlock(ContentBlock, frozen=True, tag="image"):
    data: bytes


PromptBlock = TextBlock | ResourceLink | EmbeddedResource | ImageBlock


class Initialize(AcpValue, frozen=True):
    protocol_version: int


class NamedValue(AcpValue, frozen=True):
    name: str
    value: str


class EditorServer(AcpValue, frozen=True):
    name: str
    type: str = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[NamedValue, ...] = ()
    url: str = ""
    headers: tuple[NamedValue, ...] = ()


class NewSession(AcpValue, frozen=True, kw_only=True):
    cwd: str
    mcp_servers: tuple[EditorServer, ...] = ()


class SavedSession(NewSession, frozen=True, kw_only=True):
    session_id: str


class ListSessions(AcpValue, frozen=True):
    cwd: str | None = None


class InSession(AcpValue, frozen=True):
    session_id: str


class PromptRequest(InSession, frozen=True):
    prompt: tuple[PromptBlock, ...]


class SetMode(InSession, frozen=True):
    mode_id: str


class PermissionOutcome(AcpValue, frozen=True):
    outcome: Literal["selected", "cancelled"]
    option_id: str = ""


class PermissionResult(AcpValue, frozen=True):
    outcome: PermissionOutcome


# To the editor.

StopReason = Literal["end_turn", "max_turn_requests", "cancelled"]
Kind = Literal["read", "edit", "search", "execute", "think", "fetch", "switch_mode", "other"]


class Content(ContentBlock, frozen=True, tag="content"):
    content: TextBlock


class DiffBlock(ContentBlock, frozen=True, tag="diff"):
    path: str
    old_text: str | None
    new_text: str


class Location(AcpValue, frozen=True):
    path: str
    line: int | None = None


class Option(AcpValue, frozen=True):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once"]


class Mode(AcpValue, frozen=True):
    id: str
    name: str
    description: str


class Modes(AcpValue, frozen=True):
    current_mode_id: str
    available_modes: list[Mode]


class SessionInfo(AcpValue, frozen=True):
    session_id: str
    cwd: str
    title: str
    updated_at: str


class CallFields(AcpValue, frozen=True):
    """A field that is left out stays as it was."""

    tool_call_id: str
    title: str | None = None
    kind: Kind | None = None
    status: Literal["pending", "in_progress", "completed", "failed"] | None = None
    content: list[Content | DiffBlock] | None = None
    locations: list[Location] | None = None


class CallStarted(CallFields, frozen=True, tag_field="sessionUpdate", tag="tool_call"):
    pass


class CallChanged(CallFields, frozen=True, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class SessionUpdate(AcpValue, frozen=True, tag_field="sessionUpdate"):
    pass


class UserChunk(SessionUpdate, frozen=True, tag="user_message_chunk"):
    content: TextBlock


class ReplyChunk(SessionUpdate, frozen=True, tag="agent_message_chunk"):
    content: TextBlock


class ThoughtChunk(SessionUpdate, frozen=True, tag="agent_thought_chunk"):
    content: TextBlock


class PlanEntry(AcpValue, frozen=True):
    content: str
    status: str
    priority: str


class PlanUpdate(SessionUpdate, frozen=True, tag="plan"):
    entries: list[PlanEntry]


class AvailableCommand(AcpValue, frozen=True):
    name: str
    description: str
    input: dict[str, str]


class Commands(SessionUpdate, frozen=True, tag="available_commands_update"):
    available_commands: list[AvailableCommand]


class ModeChanged(SessionUpdate, frozen=True, tag="current_mode_update"):
    current_mode_id: str


class Cost(AcpValue, frozen=True):
    amount: float
    currency: str


class UsageUpdate(SessionUpdate, frozen=True, tag="usage_update"):
    used: int
    size: int
    cost: Cost | None = None


Update = SessionUpdate | CallStarted | CallChanged
