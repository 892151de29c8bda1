"""What a turn's answer must be. The schema's library is slow to load, so the loop knows only this."""

from typing import Protocol


class Misfit(Exception):
    """The answer does not fit. The message says how, for the model and the person."""


class AnswerForm(Protocol):
    text: str  # As a JSON Schema.

    def parse(self, answer: str) -> object:
        """The answer's JSON value. Raises Misfit."""
