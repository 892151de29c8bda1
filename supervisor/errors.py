"""Errors that end a command with a message for the person. Each says what happened, why, and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager


class Failure(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(Failure):
    """Wrong use or bad configuration."""

    exit_code = 2


@contextmanager
def ungrouped() -> Iterator[None]:
    """A nursery wraps even a single error in a group."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from None
