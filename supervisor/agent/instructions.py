"""Finding the AGENTS.md files that apply, and logging each."""

import os
import re
from collections.abc import Iterable, Iterator

from moh.policy.actions import FileAccess
from moh.policy.fence import within
from moh.policy.obeyed import is_in_dependencies
from moh.supervisor.agent.guidance import LeftOut, folders_down_to, read_guidance
from moh.supervisor.agent.tools.files import Edit, Read, Write
from moh.supervisor.agent.tools.shell import Bash
from moh.supervisor.agent.tools.tool import Tool
from moh.supervisor.conversations.events import InstructionsRead, Notice
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.gate.approval import Approver, Refused
from moh.supervisor.gate.facts import absolute
from moh.supervisor.gate.step import Step
from moh.supervisor.settings.values import Settings

NAMES = ("AGENTS.md", "CLAUDE.md")  # Only the first that a folder has counts.
# In characters.
LONGEST_FILE = 64_000
LONGEST_TOTAL = 96_000
_WORD = re.compile(r"""[^\s;&|<>()'"=`]+""")
_MOST_WORDS = 50  # Of a command.


def paths_of(tools: Iterable[Tool], cwd: str) -> Iterator[str]:
    """The files that these calls name. Of a command, each word that is a path counts."""
    for tool in tools:
        if isinstance(tool, Read | Write | Edit):
            yield tool.path
        elif isinstance(tool, Bash):
            named = (os.path.join(cwd, word) for word in _WORD.findall(tool.command)[:_MOST_WORDS])
            yield from (f"{path}/" if os.path.isdir(path) else path for path in named if os.path.exists(path))


def _file_in(folder: str) -> str | None:
    return next((path for name in NAMES if os.path.lexists(path := f"{folder}/{name}")), None)


class Instructions:
    """Those of one agent."""

    def __init__(self, settings: Settings, journal: Journal, approver: Approver) -> None:
        self._settings, self._journal, self._approver = settings, journal, approver
        self._first_size = 0
        self._unused: set[str] = set()  # Files that were left out, which is told once.

    async def first(self) -> list[str]:
        """Sections for the system prompt: the person's own file, then those from the root to the working folder."""
        settings, sections = self._settings, []
        self._first_size = 0
        folders = folders_down_to(settings.cwd, settings.project) if settings.project_guidance else []
        for folder in dict.fromkeys([settings.folders.config, *folders]):
            is_persons = folder not in folders
            if (path := _file_in(folder)) and (text := await self._read(path, is_persons=is_persons)):
                self._journal.record(InstructionsRead(self._shown(path)))
                self._first_size += len(text)
                heading = "The person's own instructions" if is_persons else f"The project's {self._shown(path)}"
                sections.append(f"# {heading}\n{text}")
        return sections

    async def add_deeper(self, paths: Iterable[str]) -> None:
        """Gives the model the instructions for these files that it does not have yet."""
        if not self._settings.project_guidance:
            return
        given = self._journal.history.pins.instructions
        for folder in dict.fromkeys(folder for path in paths for folder in self._deeper_folders(path)):
            if (path := _file_in(folder)) and self._shown(path) not in given and (text := await self._read(path)):
                self._journal.record(InstructionsRead(self._shown(path), text))

    def _deeper_folders(self, path: str) -> list[str]:
        """Those above the file, but for the ones that `first` covers, and dependencies, which are others' work."""
        cwd, project = self._settings.cwd, self._settings.project
        try:
            parent = os.path.realpath(os.path.dirname(absolute(path, cwd, self._approver.policy.fence.home)))
        except ValueError:  # No file has such a name.
            return []
        folders = folders_down_to(parent, project)
        return [each for each in folders if not (within(cwd, each) or is_in_dependencies(each.removeprefix(project)))]

    def _shown(self, path: str) -> str:
        return path.removeprefix(f"{self._settings.project}/")

    async def _read(self, path: str, *, is_persons: bool = False) -> str:
        if path in self._unused:
            return ""
        folder = None if is_persons else self._settings.project
        try:
            if not self._settings.project_guidance and within(os.path.realpath(path), self._settings.project):
                raise LeftOut("it lies in the project (--ignore-project-allows)")
            text = read_guidance(self._approver.policy, self._journal.redactor, path, folder)
            if text and not is_persons:  # The extensions have a say too.
                await self._approver.approve(Step(None), FileAccess("read", path))
        except (LeftOut, Refused) as why:
            self._journal.record(Notice(f"{self._shown(path)} is left out of the model's instructions: {why}"))
            self._unused.add(path)
            return ""
        used = self._first_size + sum(len(note.text) for note in self._journal.history.pins.instructions.values())
        room = max(0, min(LONGEST_FILE, LONGEST_TOTAL - used))
        if len(text) <= room:
            return text
        self._journal.record(Notice(f"the model's instructions take only {room:,} characters of {self._shown(path)}"))
        return f"{text[:room]}\n[The file is longer: read the rest.]"
