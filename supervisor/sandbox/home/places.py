"""Where the usual places of a home are for the person. In the private home, each is where it usually is."""

import os

from moh.policy.fence import SHARED_SCRATCH, Fence, within


class Places:
    def __init__(self, fence: Fence) -> None:
        self._fence = fence
        self._spelled_home = os.path.expanduser("~")
        self._moved = {"": fence.home}

    def expanded(self, path: str) -> str:
        """The path with the home spelled out in its one way."""
        for spelling in ("~", self._spelled_home):
            if within(path, spelling) and spelling != "/":
                return os.path.normpath(self._fence.home + path.removeprefix(spelling))
        return os.path.normpath(path)

    def move(self, name: str, path: str) -> bool:
        """Notes that a setting puts this place there, unless an earlier one has spoken. False for the project's own."""
        if not os.path.isabs(path := self.expanded(path)) or within(path, self._fence.project):
            return False
        self._moved.setdefault(name, path)
        return True

    def is_moved(self, name: str) -> bool:
        return name in self._moved

    def outside(self, name: str) -> str:
        above = max((each for each in self._moved if not each or within(name, each)), key=len)
        return os.path.normpath(f"{self._moved[above]}/{name.removeprefix(above)}")

    def names_of(self, path: str) -> list[str]:
        """Where in a home a tool would look for this file of the person's."""
        return [
            os.path.normpath(os.path.join(name, os.path.relpath(path, folder)))
            for name, folder in self._moved.items()
            if within(path, folder)
        ]

    def writable(self, path: str) -> str:
        """What takes the place of a folder in which a tool is told to write."""
        fence, real = self._fence, self.expanded(path)
        if not os.path.isabs(path) or within(real, fence.project) or real == "/dev/null":
            return path
        if within(real, fence.home):
            return fence.private_home + real.removeprefix(fence.home)
        return path if real in SHARED_SCRATCH else f"{fence.private_home}/.elsewhere{real}"
