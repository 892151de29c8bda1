"""The things that can be asked for. `str(action)` spells one the way a rule is spelled."""

from typing import Literal

from msgspec import Struct


class ShellCommand(Struct, frozen=True):
    text: str
    cwd: str

    def __str__(self) -> str:
        return f"bash:{self.text}"


class FileAccess(Struct, frozen=True):
    tool: Literal["read", "write", "edit"]
    path: str  # Absolute, as it was given: links and `..` are still in it.

    def __str__(self) -> str:
        return f"{self.tool}:{self.path}"


class Fetch(Struct, frozen=True):
    url: str

    def __str__(self) -> str:
        return f"fetch:{self.url}"


class Browse(Struct, frozen=True):
    verb: str
    url: str

    def __str__(self) -> str:
        return f"browser:{self.verb} {self.url}"


class Connect(Struct, frozen=True):
    """A connection. With no port it is a look-up of the name, which passes if any port would."""

    host: str  # The name that the program asked for, or else the address.
    port: int | None = None
    address: str | None = None  # What the name resolved to, once that is known.

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"net:{host}" if self.port is None else f"net:{host}:{self.port}"


class Publish(Struct, frozen=True):
    """Opening a sandboxed server's port on the host's loopback, for the person's own browser."""

    port: int

    def __str__(self) -> str:
        return f"net:localhost:{self.port}"


class McpCall(Struct, frozen=True):
    server: str
    tool: str  # As the server names it.

    def __str__(self) -> str:
        return f"mcp:{self.server}/{self.tool}"


Action = ShellCommand | FileAccess | Fetch | Browse | Connect | Publish | McpCall


class PathFact(Struct, frozen=True):
    """What the file system says about a path that an action names."""

    resolved: str
    exists: bool
    has_content: bool = False
    is_secret: bool = False
    may_be_diverted: bool = False  # By a link in scratch space, which the gate cannot follow as a command would.
