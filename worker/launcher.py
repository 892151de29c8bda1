"""Starting a worker process."""


def warm_up() -> None:
    """Starts a worker now, for the next launch to take."""
