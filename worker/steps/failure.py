"""What a step raises when it cannot be done."""


class StepFailure(Exception):
    """A step could not be done. The message is for the model, and says what to try instead."""
