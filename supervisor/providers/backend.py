"""What the router needs of one route: a single attempt at a reply."""

import os
from collections.abc import Callable
from typing import Protocol

from moh.supervisor.conversations.events import Usage
from moh.supervisor.providers.model import ModelReply, ModelRequest


class Backend(Protocol):
    @property
    def window(self) -> int | None: ...

    async def attempt(
        self, request: ModelRequest, on_usage: Callable[[Usage], None], on_text: Callable[[str], None]
    ) -> ModelReply:
        """Raises ProviderError. Calls `on_usage` once if the call is known to be billed, however it ends."""

    async def aclose(self) -> None: ...


def new_call_id() -> str:
    """Nine letters and digits, which every service accepts."""
    return "".join("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"[n % 62] for n in os.urandom(9))
