"""The files that the person's git settings name, and which of them commands may read."""

import os
import re
from contextlib import suppress

from moh.policy.fence import Fence, within
from moh.policy.gitsecrets import is_command
from moh.supervisor.sandbox import git
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import ReadablePaths

_FILES = (
    *("core.hookspath", "core.attributesfile", "core.excludesfile", "init.templatedir", "commit.template"),
    *("gpg.ssh.allowedsignersfile", "gpg.ssh.revocationfile", "mailmap.file", "blame.ignorerevsfile"),
    *("diff.orderfile", "format.signaturefile"),
)
_FILE_ENDINGS = (".sslcainfo", ".sslcapath", ".skiplist")
_SCRIPTS = (".sh", ".bash", ".py", ".pl", ".rb", ".js", ".awk", ".sed")
_PATH_IN_COMMAND = r"""(?<![^\s!"'=;(|&])(?:~|\$HOME|\$\{HOME\})?/[\w./+@-]+"""


def _is_private_key(path: str) -> bool:
    return bool(re.search(r"-----BEGIN [A-Z ]*PRIVATE KEY|\APuTTY-User-Key", read_text(path)))


class NamedFiles:
    def __init__(self, fence: Fence) -> None:
        self._fence, self._home = fence, fence.home
        self.readable: list[str] = []
        self.programs: list[str] = []

    def follow(self, key: str, value: str) -> str:
        """Lets in what this setting names. Returns its value for commands, whose `~` is another folder."""
        if is_command(key):
            return re.sub(_PATH_IN_COMMAND, lambda path: self._program(path[0]), value) if "/" in value else value
        if value.startswith("~/") and not key.endswith("insteadof"):
            value = os.path.expanduser(value)
        if key == "user.signingkey" and os.path.isabs(value):
            return self._public_key(value)
        if key in _FILES or key.endswith(_FILE_ENDINGS):
            if os.path.isabs(value) and within(real := os.path.realpath(value), self._fence.project):
                return real  # Commands do not see a link that leads there from the person's home.
            self.add(value)
        return value

    def is_out_of_reach(self, path: str) -> bool:
        """Whether the file exists, and no command can have chosen where the path leads."""
        writable = (self._fence.project, self._fence.private_home, *self._fence.git_dirs)
        return os.path.isabs(path) and all(ReadablePaths(folder, self._home).resolve(path) for folder in writable)

    def add(self, path: str) -> None:
        if not os.path.isabs(path):
            return
        if os.path.isdir(path):
            self._folder(path)
        elif os.path.isfile(path) and not _is_private_key(path):
            self.readable.append(path)

    def _folder(self, folder: str) -> None:
        """One that also holds the person's credentials gives only its programs."""
        private = (f"{self._home}/.ssh", f"{self._home}/.gnupg", git.xdg_file("credentials"), *git.user_configs())
        is_mixed = any(within(os.path.realpath(path), os.path.realpath(folder)) for path in private)
        if not is_mixed:
            self.readable.append(folder)
        for place in (folder, f"{folder}/hooks"):
            with suppress(OSError):
                for entry in os.scandir(place):
                    if (is_mixed or entry.is_symlink()) and entry.is_file() and os.access(entry.path, os.X_OK):
                        self.add(entry.path)

    def _program(self, spelled: str) -> str:
        path = os.path.expanduser(re.sub(r"\A\$(?:HOME|\{HOME\})", "~", spelled))
        if os.path.isfile(path) and (os.access(path, os.X_OK) or path.endswith(_SCRIPTS)):
            self.add(path)
            if os.path.dirname(path).endswith("/bin") and os.path.dirname(path) != f"{self._home}/bin":
                self.programs.append(path)
        # What is not let in keeps its real name too, so that the refusal names it.
        return path if os.path.lexists(path) and re.fullmatch(r"[\w./+@-]+", path) else spelled

    def _public_key(self, path: str) -> str:
        """Given the public half, ssh-keygen asks the agent to sign."""
        for candidate in (path, f"{path}.pub"):
            if re.match(r"(?:ssh|ecdsa|sk)-\S+ AAAA", read_text(candidate, 200)):
                self.add(candidate)
                return candidate
        return path
