"""Keeping two lists up to date: the files that commands must ask for, and the git configs that hold a credential."""

import os

from moh.policy.actions import FileAccess, PathFact
from moh.policy.fence import Fence, within
from moh.policy.gitsecrets import Masking
from moh.policy.judge import Policy
from moh.policy.verdicts import Level
from moh.supervisor.gate.secret_files import FOLDER, SecretFiles
from moh.supervisor.sandbox.survey import CONFIG, Stamp, Survey, at_the_top, stamp
from moh.supervisor.sandbox.textfile import MAX_GIT_CONFIG, read_text
from moh.supervisor.settings.values import Settings


class SecretWatch:
    def __init__(self, settings: Settings, fence: Fence) -> None:
        self._fence, self._policy = fence, Policy(settings.rules, Level.NORMAL, fence)
        self.files = SecretFiles(settings.folders.state, fence.project)
        self._survey = Survey(fence.project, f"{settings.folders.state}/{FOLDER}/{self.files.key}.folders")
        self._stamps: dict[str, Stamp | None] | None = None  # Of what the last answer rested on.
        self._guarded: tuple[bytes, ...] = ()
        self._config_stamps: dict[str, Stamp | None] = {}
        self.masked: tuple[str, ...] = ()  # As `Plan.masked`. `find` adds to it.

    def guess(self) -> tuple[bytes, ...]:
        """Quick, and nearly always what `find` will say. If it is not, the first jail is built twice."""
        self._survey.start()
        paths = {*at_the_top(self._fence.project), *self.files.last_found()}
        return self._asking(list(filter(self.files.is_secret, paths)))

    def find(self) -> tuple[bytes, ...]:
        """As `Plan.secret_files`. Raises Failure."""
        self._survey.update()
        files, closed = [path for path in self._survey.files if not path.endswith(CONFIG)], self._survey.closed_folders
        self._look_at_configs({*self._survey.files, *(folder + CONFIG for folder in self._fence.git_dirs)} - {*files})
        indexes = [f"{folder}/index" for folder in self._fence.git_dirs] if files else []
        stamps = {path: stamp(path) for path in (*files, *closed, *indexes)}
        if stamps != self._stamps or None in stamps.values():
            self._guarded = self._asking(self.files.sort_out(files)) + tuple(os.fsencode(f"{each}/") for each in closed)
            self._stamps = stamps
        return self._guarded

    def _look_at_configs(self, paths: set[str]) -> None:
        for path in paths.difference(self.masked):
            if (now := stamp(path)) is None or now != self._config_stamps.get(path):
                self._config_stamps[path], text = now, read_text(path, MAX_GIT_CONFIG)
                if os.path.realpath(path) == path and Masking(path).text(text) != text:
                    self.masked += (path,)

    def _asking(self, paths: list[str]) -> tuple[bytes, ...]:
        """Without those that a rule opens, denies or asks about. A link stands for the file that it leads to."""

        def asks(path: str) -> bool:
            fact = PathFact(os.path.realpath(path), exists=True, has_content=True, is_secret=True)
            verdict = self._policy.judge(FileAccess("read", path), {path: fact})
            return within(fact.resolved, self._fence.project) and bool(verdict.secret_files) and not verdict.asks

        return tuple(sorted({os.fsencode(os.path.realpath(path)) for path in paths if asks(path)}))

    def close(self) -> None:
        self._survey.close()
