"""The settings in force, after files, flags and consent are merged."""

from string import Template
from typing import Literal

from msgspec import Struct

from moh.policy.rules import Rule
from moh.policy.secrets import Audience
from moh.policy.verdicts import Level
from moh.worker.protocol.plan import Guarantee, Limits

HEADER_NAME = r"[A-Za-z0-9_.-]+"


def variables_in(template: str) -> list[str]:
    return Template(template).get_identifiers()


class Folders(Struct, frozen=True):
    """moh's own folders: the XDG ones, or all under $MOH_HOME. Absolute and resolved."""

    config: str
    state: str  # Conversations and consent.
    cache: str  # Each project's private home.


class Prices(Struct, frozen=True, rename="camel"):
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Endpoint(Struct, frozen=True):
    name: str
    type: Literal["openai-compat", "openai", "anthropic", "replay"]
    base_url: str | None = None  # For `replay`, the absolute path of the recording.
    api_key_env: str | None = None
    default_model: str | None = None
    max_output_tokens: int | None = None
    headers: tuple[tuple[str, str], ...] = ()  # Names and values, in which $VARIABLES are not yet expanded.
    context_window: int | None = None
    prices: Prices | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        """The environment variables whose values it is sent."""
        named = [self.api_key_env, *(name for _, value in self.headers for name in variables_in(value))]
        return tuple(dict.fromkeys(filter(None, named)))


class Extension(Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    folder: str  # Of the file that named it; the command starts there.
    path: str | None = None  # Its PATH, in place of the person's.


class McpServer(Struct, frozen=True):
    """It has a `command` or a `url`. `${VARIABLES}` are not yet expanded, and paths may start from the project."""

    name: str  # From `settings.mcp.server_name`.
    command: tuple[str, ...] = ()  # The program and its arguments.
    env: tuple[tuple[str, str], ...] = ()
    url: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    transport: str | None = None  # Its `type`, if the file gives one.
    cwd: str | None = None
    # What its `sandbox` key gives it.
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    net: tuple[str, ...] = ()
    source: str = "the editor"  # Or the path of the file that names it.


class SecretSetting(Struct, frozen=True):
    env: str
    audience: Audience
    command: tuple[str, ...] = ()  # It prints the value. With none, the variable holds it.
    is_flag: bool = False  # It was asked for in this very run, so the run cannot do without it.


class SandboxSettings(Struct, frozen=True):
    read: tuple[str, ...] = ()  # Absolute paths.
    env: tuple[str, ...] = ()  # Names, from the files and `--env`.
    sockets: tuple[str, ...] = ()  # Absolute paths.
    devices: tuple[str, ...] = ()  # Absolute paths, which may have wildcards.
    limits: Limits = Limits()
    waive: frozenset[Guarantee] = frozenset()
    audit_programs: bool = False


class Settings(Struct, frozen=True):
    project: str
    cwd: str
    folders: Folders
    rules: tuple[Rule, ...] = ()
    level: Level = Level.NORMAL
    forbidden_levels: frozenset[Level] = frozenset()  # By the system policy.
    provider: str | None = None
    endpoints: tuple[Endpoint, ...] = ()
    endpoints_fixed_by: str | None = None  # The system policy's path, if no other endpoint may be used.
    ignored_endpoints: tuple[Endpoint, ...] = ()  # The person's own then. Their keys are still kept secret.
    fallbacks: tuple[str, ...] = ()
    extensions: tuple[Extension, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()  # Of two with one name, the later counts.
    secrets: tuple[SecretSetting, ...] = ()
    sandbox: SandboxSettings = SandboxSettings()
    chromium: str | None = None
    syslog: bool = False  # Whether the log's last hash goes to the system log too.
    effort: str | None = None
    project_guidance: bool = True  # Whether the project's instructions and skills join the model's own.
    home_skills: tuple[str, ...] = ()  # Their folders, which may be read.
    notices: tuple[str, ...] = ()  # To show the person at the start.
