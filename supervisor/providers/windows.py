"""How many tokens a model's context window holds."""

import re
import threading
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Struct

from moh.supervisor.providers.services import Route
from moh.supervisor.providers.sizes import LEAST_WINDOW, without_commas

# Where each kind of server says what it has loaded, from its root.
REPORT_PATHS = {"ollama": "/api/ps", "llamacpp": "/props", "vllm": "/v1/models", "lmstudio": "/api/v0/models"}
_KIND_BY_SERVER_HEADER = {"llama.cpp": "llamacpp", "uvicorn": "vllm"}
_IN_OVERFLOW = (
    r"maximum (?:context|prompt|model) length (?:is|of) (\d{4,9})\b",
    r"\b(\d{4,9}) maximum",
    r"context limit: \d+ \+ \d+ > (\d{4,9})\b",
    r"(?:context (?:size|window|length)|tokens allowed|configured limit)(?: is| of)?(?: only)? \(?(\d{4,9})\b",
)

_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)] | None


class _Loaded(Struct):
    id: str | int = ""
    name: str = ""
    context_length: _Tokens = None  # Ollama
    n_ctx: _Tokens = None  # llama.cpp
    max_model_len: _Tokens = None  # vLLM
    loaded_context_length: _Tokens = None  # LM Studio


class _Report(Struct):
    models: list[_Loaded] = []
    data: list[_Loaded] = []
    default_generation_settings: _Loaded | None = None


class Window:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._reported: int | None = None
        self._listed: int | None = None
        self._taught: int | None = None
        self._looked_up = False

    @property
    def tokens(self) -> int | None:
        # An account or a gateway may allow less than the list says, and only an overflow shows that.
        inferred = min(filter(None, (self._listed, self._taught)), default=None)
        return self._route.window or self._reported or inferred

    def look_up(self) -> None:
        """Reads genai-prices' list in a thread, as it takes 0.2 s. A local server's window is its own choice."""
        if not (self._looked_up or self._route.window or self._route.is_local or self._route.is_ollama):
            self._looked_up = True
            threading.Thread(target=self._read_list, daemon=True).start()

    def _read_list(self) -> None:
        from genai_prices.data_snapshot import get_snapshot  # Late: it is slow.

        with suppress(LookupError):
            _, listing = get_snapshot().find_provider_model(self._route.model, None, self._route.vendor, None)
            self._listed = listing.context_window

    def report_path(self, server_header: str, *, is_ollama: bool) -> str | None:
        """Where to ask, if the server is of a kind that tells."""
        if self._route.window or self._route.vendor:
            return None
        kind = "ollama" if is_ollama else _KIND_BY_SERVER_HEADER.get(server_header, "")
        return REPORT_PATHS.get(self._route.endpoint) or REPORT_PATHS.get(kind)

    def take_report(self, text: str) -> None:
        try:
            report = msgspec.json.decode(text, type=_Report)
        except (ValueError, RecursionError):
            return
        names = {self._route.model, f"{self._route.model}:latest"}
        ours = (each for each in (*report.data, *report.models) if names & {each.id, each.name})
        if loaded := report.default_generation_settings or next(ours, None):
            self._reported = (
                loaded.context_length or loaded.n_ctx or loaded.max_model_len or loaded.loaded_context_length
            )

    def take_overflow(self, words: str) -> None:
        for pattern in _IN_OVERFLOW:
            found = re.search(pattern, without_commas(words), re.IGNORECASE)
            if found and int(found[1]) >= LEAST_WINDOW:
                self._taught = int(found[1])
                return
