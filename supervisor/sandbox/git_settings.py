"""The person's git settings, as commands get them."""

import re

from msgspec import Struct

from moh.policy.fence import Fence
from moh.supervisor.sandbox import git
from moh.supervisor.secrets.vault import Vault

# ripgrep reads `excludesFile` too. A protected file's ctime moves when its draft gets the name, after git has noted it.
_CORE = "[core]\nexcludesFile = ~/.gitignore\ntrustctime = false\n"
_KEPT = re.compile(
    r"user\.(?:name|email)|init\.defaultbranch|core\.(?:autocrlf|eol|quotepath)|pull\.(?:rebase|ff)|push\.default"
    r"|merge\.conflictstyle"
)


class GitSettings(Struct, frozen=True):
    seeds: dict[str, str]  # Files of the private home, by their path in it.
    readable: tuple[str, ...] = ()  # Files and folders that the settings name.
    programs: tuple[str, ...] = ()  # Programs that they name, which need their toolchains.
    env: dict[str, str] = {}
    stand_ins: dict[str, bytes] = {}
    masked: tuple[str, ...] = ()  # See Plan.masked.


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def git_settings(fence: Fence, vault: Vault) -> GitSettings:
    settings = git.user_settings(fence.git_dirs)
    lines = [
        f"[{key.replace('.', '] ')} = {_quoted(value)}\n" for key, value in settings.items() if _KEPT.fullmatch(key)
    ]
    return GitSettings({".gitconfig": "".join(lines) + _CORE, ".gitignore": git.user_ignores(settings)})
