"""What must be allowed for the entries of a folder to move along with it."""

from collections.abc import Iterator

from moh.policy import obeyed
from moh.policy.access import Access, File, FileKind, FilePolicy, Use
from moh.policy.fence import within


class FolderMove:
    def __init__(self, policy: FilePolicy, old: str, new: str) -> None:
        self._policy, self._old, self._new = policy, old, new
        self.can_arm = _can_arm(policy, old, new)
        # Whether the move could be refused for something in the folder, so that each entry must be looked at.
        self.needs_walk = self.can_arm or policy.rules.may_deny_below(old) or policy.rules.may_deny_below(new)

    def destination(self, path: str) -> str:
        return self._new + path.removeprefix(self._old)

    def may_refuse(self, path: str) -> bool:
        """A quick look that rules most entries out."""
        return self.can_arm or self._policy.rules.may_deny_change((path, self.destination(path)))

    def uses(self, path: str, *, is_link: bool) -> Iterator[tuple[Use, File]]:
        # Settings that move along with their folder are not lost.
        here = File(path, FileKind.EMPTY, access=Access.WRITE, is_cleared=not self._policy.fence.git_obeys(path))
        there = File(self.destination(path), FileKind.MISSING, access=Access.WRITE)
        yield Use.READ, here
        yield Use.REMOVE, here
        if self.can_arm:
            yield Use.PLACE, there
            if is_link:
                yield Use.REROUTE, there
        else:
            yield Use.MOVE_ALONG, there


def _can_arm(policy: FilePolicy, old: str, new: str) -> bool:
    """A folder that moves whole inside the project brings nothing new to obey, unless it was a dependency."""
    project, lower = policy.fence.project, new.lower()
    was_exempt, is_exempt = (obeyed.is_in_dependencies(path.removeprefix(project)) for path in (old, new))
    return policy.bounds.fenced and (
        not within(old, project)
        or (was_exempt and not is_exempt)
        or "/.git/" in f"{lower}/"
        or any(within(lower, folder) for folder in policy.protected)
    )
