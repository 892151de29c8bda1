"""The credentials in the project's own git folders, and the files outside that its configs include.

The project is not trusted to name a file. So of an included file outside it, commands get a stand-in with only the
settings that are git's own, and nothing of another repository's config.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from moh.policy import gitconfig
from moh.policy.fence import Fence, within
from moh.policy.gitsecrets import Credential, Masking
from moh.supervisor.sandbox import git
from moh.supervisor.sandbox.textfile import read_git_config, read_text

_MAX_FILES, _MAX_LOG, _MAX_ALL_LOGS = 1000, 16 << 20, 64 << 20
# Other programs' files have the same format, and some have a `core`, a `user` or an `http` too.
_GITS_OWN = (
    r"(?:url|remote|branch|submodule|filter|includeif|diff|merge|difftool|mergetool)\..+\..+|include\.path"
    r"|(?:advice|alias|apply|blame|checkout|color|commit|diff|feature|fetch|fsck|gc|gpg|index|init|lfs|maintenance"
    r"|merge|pack|protocol|pull|push|rebase|receive|rerere|safe|stash|status|submodule|tag|transfer)\..+"
    r"|user\.(?:name|email|signingkey|useconfigonly)|credential\.(?:.+\.)?(?:helper|username|usehttppath|interactive)"
    r"|http\.(?:.+\.)?(?:extraheader|ssl\w+|version|postbuffer|lowspeed\w+|followredirects|useragent|\w+auth)"
    r"|core\.(?:autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|quotepath|whitespace|abbrev|commentchar|compression"
    r"|hookspath|excludesfile|attributesfile|sshcommand|fsmonitor|untrackedcache|sparsecheckout\w*|longpaths)"
)


def _folders_in(folder: str) -> list[str]:
    with suppress(OSError):
        if not os.path.islink(folder):
            return [entry.path for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
    return []


def _persons_files() -> set[str]:
    tops = (*git.system_configs(), *git.user_configs())
    return {os.path.realpath(path) for top in tops for path, _ in git.config_files(top)}


def _with_inner(git_dir: str) -> Iterator[str]:
    """Also the folders of worktrees and submodules. A command can take a submodule out of `.gitmodules`."""
    pending = [git_dir]
    while pending:
        yield (folder := pending.pop())
        if folder == git_dir or os.path.lexists(f"{folder}/config") or os.path.lexists(f"{folder}/commondir"):
            pending += [*_folders_in(f"{folder}/worktrees"), *_folders_in(f"{folder}/modules")]
        else:  # A submodule's name may have slashes.
            pending += _folders_in(folder)


class RepositorySettings:
    def __init__(self, fence: Fence) -> None:
        self._fence = fence
        self._seen: set[str] = set()
        self._size_of_logs = 0
        self.settings: list[tuple[str, str]] = []  # Of the top repository.
        self.remotes: list[str] = []  # The addresses of its remotes, but for those that commands added.
        self.credentials: list[Credential] = []
        self.masked: list[str] = []
        self.stand_ins: dict[str, bytes] = {}
        self.seeds: dict[str, str] = {}
        for git_dir in fence.git_dirs[:1]:
            self.settings = self._read(f"{git_dir}/config")
            added = gitconfig.noted_remotes(read_git_config(f"{git_dir}/config"))
            self.remotes = [value for key, value in self.settings if gitconfig.remotes([(key, value)]) - added]
        for folder in dict.fromkeys(inner for git_dir in fence.git_dirs for inner in _with_inner(git_dir)):
            for name in ("config", "config.worktree"):
                self._read(f"{folder}/{name}")
            self._mask_logs(folder)

    def _is_inside(self, path: str) -> bool:
        return any(within(path, folder) for folder in (self._fence.project, *self._fence.git_dirs))

    def _read(self, path: str) -> list[tuple[str, str]]:
        """The settings of this file and of all that it may include."""
        if path in self._seen or len(self._seen) > _MAX_FILES or not os.path.isfile(path):
            return []
        self._seen.add(path)
        real = os.path.realpath(path)
        if any(within(real, folder) for folder in ("/proc", "/sys", "/dev", self._fence.private_home)):
            return []
        text, masking = read_git_config(real), Masking(real)
        settings, is_masked = gitconfig.settings(text), masking.text(text) != text
        if not self._is_inside(real):
            settings, masking = self._gits_own(real, settings), Masking(real)
            self._stand_in(path, real, [masking.setting(*each) for each in settings])
            # The stand-in alone would not hide the file from a read that is left to Landlock.
            is_masked = is_masked or "".join(text.lower().split()) != "".join(
                gitconfig.text_of(settings).lower().split()
            )
        if is_masked:
            self.masked.append(real)
            # The person's own conditions say where the credentials in their own files apply.
            self.credentials += [] if real in _persons_files() else masking.found
        for value in [value for key, value in settings if gitconfig.is_include(key)]:
            settings = settings + self._include(path, value)
        return settings

    def _include(self, path: str, value: str) -> list[tuple[str, str]]:
        included = _included(path, value)
        settings = self._read(included)
        if value.startswith("~/") and settings and ".." not in value.split("/"):  # For commands, `~` is another folder.
            self.seeds[os.path.normpath(value[2:]).lstrip("/")] = gitconfig.text_of([("include.path", included)])
        return settings

    @staticmethod
    def _gits_own(real: str, settings: list[tuple[str, str]]) -> list[tuple[str, str]]:
        if os.path.basename(real).startswith("config") and os.path.lexists(f"{os.path.dirname(real)}/HEAD"):
            return []
        return [(key, value) for key, value in settings if re.fullmatch(_GITS_OWN, key)]

    def _stand_in(self, path: str, real: str, settings: list[tuple[str, str]]) -> None:
        text = gitconfig.text_of(
            (key, _included(path, value) if gitconfig.is_include(key) else value) for key, value in settings
        )
        for name in {real} if self._is_inside(path) else {real, path}:
            self.stand_ins[name] = os.fsencode(f"# moh shows only git's own settings of this file.\n{text}")

    def _mask_logs(self, git_dir: str) -> None:
        """`git pull ADDRESS` leaves the address in the reflogs, and git-lfs leaves it in its logs of errors."""
        self._mask_log(f"{git_dir}/FETCH_HEAD")
        self._mask_log(f"{git_dir}/logs/HEAD")
        for top in ("lfs/logs", "logs/refs" if self.masked else "logs/refs/heads"):  # Remotes have many refs.
            paths = (f"{folder}/{name}" for folder, _, names in os.walk(f"{git_dir}/{top}") for name in names)
            for path in islice(paths, _MAX_FILES):
                self._mask_log(path)

    def _mask_log(self, path: str) -> None:
        """One that is too large to search is taken to hold a token."""
        if not os.path.isfile(path) or os.path.realpath(path) != path:
            return
        self._size_of_logs += (size := os.path.getsize(path))
        if size > _MAX_LOG or self._size_of_logs > _MAX_ALL_LOGS:
            self.masked.append(path)
            return
        text = read_text(path, _MAX_LOG)
        logins = "\n".join(f"https{login}" for login in set(re.findall(r"://[^/\s]+@", text)))
        if logins and Masking(path).text(logins) != logins:
            self.masked.append(path)


def _included(path: str, value: str) -> str:
    return git.relative_to(os.path.dirname(path), value)
