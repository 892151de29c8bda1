"""The engine's two clients that have no interface: those of `run` and `exec`."""
