"""What moh knows of other agents. It is all data."""

from collections.abc import Mapping

from msgspec import Struct


class KeyedService(Struct, frozen=True):
    host: str
    keys: tuple[str, ...]  # The variables that may hold its key.
    base_url: str = ""  # The variable that puts it at another address.


class SettingsFile(Struct, frozen=True):
    """It is copied without its credentials."""

    name: str  # From the agent's folder.
    only: tuple[str, ...] = ()  # The keys to take, where the rest is the agent's state. With none, all.
    overrides: Mapping[str, str] = {}


class KeyLogin(Struct, frozen=True):
    """For an agent that heeds no key variable until it has a login: one that holds the placeholder."""

    name: str  # From the agent's folder.
    text: str  # With $KEY for the placeholder.


class KnownAgent(Struct, frozen=True):
    folder: str = ""  # Of its settings, in a home.
    moved_by: Mapping[str, str] = {}  # The variables that move that folder, each with the rest of the path.
    files: tuple[SettingsFile, ...] = ()
    shown: tuple[str, ...] = ()  # Instructions and the like in that folder, which it may read as they are.
    installed: tuple[str, ...] = ()  # Where in a home its own installer puts it.
    services: tuple[KeyedService, ...] = ()
    passed: tuple[str, ...] = ()  # The person's variables that choose its model, or keep it from reporting home.
    # These two turn off its own sandbox, which cannot start inside moh's, and its updates.
    arguments: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    key_login: KeyLogin | None = None
    aliases: Mapping[str, str] = {}  # The variable in which it looks for a key, and the usual one.
    # For a variable that it does not read, the arguments that say the same.
    options: Mapping[str, tuple[str, ...]] = {}


ANTHROPIC = KeyedService(
    "api.anthropic.com", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"), "ANTHROPIC_BASE_URL"
)
OPENAI = KeyedService("api.openai.com", ("OPENAI_API_KEY", "CODEX_API_KEY"), "OPENAI_BASE_URL")
GEMINI = KeyedService(
    "generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"), "GOOGLE_GEMINI_BASE_URL"
)
VERTEX = KeyedService("aiplatform.googleapis.com", ("GOOGLE_API_KEY",), "GOOGLE_VERTEX_BASE_URL")
_MANY = (
    *(ANTHROPIC, OPENAI, GEMINI),
    KeyedService("openrouter.ai", ("OPENROUTER_API_KEY",)),
    KeyedService("opencode.ai", ("OPENCODE_API_KEY",)),
    KeyedService("api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    KeyedService("api.groq.com", ("GROQ_API_KEY",)),
    KeyedService("api.mistral.ai", ("MISTRAL_API_KEY",)),
    KeyedService("api.x.ai", ("XAI_API_KEY",)),
)

# By the name of the program.
AGENTS = {
    "claude": KnownAgent(
        folder=".claude",
        moved_by={"CLAUDE_CONFIG_DIR": ""},
        files=(
            SettingsFile("settings.json"),
            SettingsFile("keybindings.json"),
            SettingsFile("../.claude.json", only=("hasCompletedOnboarding", "theme", "editorMode", "mcpServers")),
        ),
        shown=("CLAUDE.md", "agents", "commands", "hooks", "output-styles", "rules", "skills"),
        installed=(".claude/local",),
        services=(ANTHROPIC,),
        passed=(
            *("ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"),
            *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")),
            *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"),
            "DO_NOT_TRACK",
        ),
        arguments=("--settings", '{"sandbox":{"enabled":false}}'),
        env={"DISABLE_AUTOUPDATER": "1", "IS_SANDBOX": "1"},
    ),
    "codex": KnownAgent(
        folder=".codex",
        moved_by={"CODEX_HOME": ""},
        files=(SettingsFile("config.toml", overrides={"sandbox_mode": "danger-full-access"}),),
        shown=("AGENTS.md", "AGENTS.override.md", "prompts"),
        installed=(".codex/packages",),
        services=(OPENAI,),
        arguments=("-c", "sandbox_mode=danger-full-access", "-c", "check_for_update_on_startup=false"),
        key_login=KeyLogin("auth.json", '{"auth_mode": "apikey", "OPENAI_API_KEY": "$KEY"}'),
        aliases={"CODEX_API_KEY": "OPENAI_API_KEY"},
        options={"OPENAI_BASE_URL": ("-c", "openai_base_url={}")},
    ),
    "gemini": KnownAgent(
        folder=".gemini",
        moved_by={"GEMINI_CLI_HOME": ".gemini"},
        files=(SettingsFile("settings.json"), SettingsFile("trustedFolders.json")),
        shown=("GEMINI.md", "commands", "policies", "skills"),
        services=(GEMINI, VERTEX),
        passed=("GEMINI_MODEL",),
        env={"GEMINI_SANDBOX": "false"},
    ),
    "opencode": KnownAgent(
        folder=".config/opencode",
        moved_by={"XDG_CONFIG_HOME": "opencode"},
        files=tuple(map(SettingsFile, ("opencode.json", "opencode.jsonc", "config.json", "tui.json"))),
        shown=("AGENTS.md", "agent", "agents", "command", "commands", "skills", "themes"),
        installed=(".opencode/bin",),
        services=_MANY,
        env={"OPENCODE_DISABLE_AUTOUPDATE": "1"},
    ),
    "pi": KnownAgent(
        folder=".pi/agent",
        moved_by={"PI_CODING_AGENT_DIR": ""},
        files=tuple(map(SettingsFile, ("settings.json", "models.json", "keybindings.json"))),
        shown=("AGENTS.md", "SYSTEM.md", "APPEND_SYSTEM.md", "extensions", "prompts", "skills", "themes"),
        services=_MANY,
        passed=("PI_OFFLINE",),
        env={"PI_SKIP_VERSION_CHECK": "1"},
    ),
}
# Where in a home package managers put programs. These are searched after PATH.
PROGRAM_FOLDERS = (".local/bin", ".npm-global/bin", ".bun/bin", ".local/share/pnpm", ".cargo/bin", "bin")
