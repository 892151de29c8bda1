"""Finding the paths under a folder without looking at all the others, which would make many renames quadratic."""


class SubtreeIndex:
    def __init__(self) -> None:
        self._children: dict[str, dict[str, None]] = {}  # By folder, in order. The root is "".
        self._added: dict[str, None] = {}  # They join `_children` only when that is needed, which for most is never.

    def add(self, path: str) -> None:
        self._added[path] = None

    def _place(self, path: str) -> None:
        while path:
            folder = path.rpartition("/")[0]
            if folder in self._children:  # Then so are those above it.
                self._children[folder][path] = None
                return
            self._children[folder] = {path: None}
            path = folder

    def take(self, folder: str) -> list[str]:
        """The folder, all that was added under it, and the folders in between. What lay under it is forgotten."""
        for path in self._added:
            self._place(path)
        self._added.clear()
        paths = [folder.rstrip("/")]
        for path in paths:
            paths += self._children.pop(path, ())
        return paths
