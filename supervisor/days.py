"""What `--days` means. With no number, there is no bound."""

import time


def start_of(days: int | None) -> int | None:
    """In seconds since the epoch. A float could not hold every number that may be given."""
    return int(time.time()) - days * 86400 if days else None


def in_the_last(days: int | None) -> str:
    """For the end of a phrase."""
    return f" in the last {days * 24} hours" if days else ""
