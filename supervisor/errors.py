"""Errors that end a command with a message for the person. Each says what happened, why, and what to do."""


class Failure(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(Failure):
    """Wrong use or bad configuration."""

    exit_code = 2
