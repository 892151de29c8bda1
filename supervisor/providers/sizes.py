"""What sizes say where a service's words do not: how long a reply may be, and whether the window is full. No I/O."""

import re

from moh.supervisor.conversations.events import ToolResult, Usage, UserMessage
from moh.supervisor.providers.diagnosis import allowance_excess
from moh.supervisor.providers.errors import ProviderError, Why
from moh.supervisor.providers.model import ModelRequest, size

CHARACTERS_PER_TOKEN = 4
MOST_CHARACTERS_PER_TOKEN = 8  # No ordinary text packs more.
# In tokens.
LEAST_OUTPUT = 1_000  # No service's own limit is lower, and a lower one is of no use.
SHORT_REPLY = 250  # Nobody sets a server's limit below this.
LEAST_ROOM = 2_000  # With less left for a reply, the conversation has to give way.
LEAST_WINDOW = 2_000
LEAST_PROMPT = 1_500  # A shorter one fills no window.

_FIRST_OLLAMA_THAT_REFUSES = (0, 13, 0)
_LIMIT_FIELD = r"max_(completion_|output_|new_)?tokens|maxOutputTokens"
_ABOUT_INPUT = "(?i)context|input|prompt|messages"
_USUAL_LIMITS = (32_000, 16_384, 8_192, 4_096)


class OutputLimit:
    """The most tokens that a reply may have. It goes down when the service objects to it."""

    def __init__(self, tokens: int | None) -> None:
        self.tokens = tokens
        self._most = tokens  # What the model and the account allow. `tokens` is less while the prompt crowds it.
        self._accepted = False  # Whether the service has answered a request with this limit.
        self._guessing = False

    @property
    def crowded(self) -> bool:
        return self.tokens != self._most

    def restore(self) -> None:
        self.tokens, self._guessing = self._most, False

    def accept(self) -> None:
        if self._guessing:
            self._most = self.tokens
        self._accepted, self._guessing = True, False

    def guess(self, failure: ProviderError, request: ModelRequest) -> bool:
        """Until a request has passed, any rejection may be of the limit. Tries lower ones, and then puts it back."""
        if self._accepted or not (sent := self.tokens) or failure.why not in (Why.REJECTED, Why.OVERFLOW):
            return False
        about_input = failure.why is Why.OVERFLOW and re.search(_ABOUT_INPUT, failure.detail)
        if about_input and history_tokens(request) >= LEAST_PROMPT:
            return False
        named = [
            number for number in _numbers(failure.detail) if _USUAL_LIMITS[-1] <= number < sent and _is_round(number)
        ]
        if lower := named or [usual for usual in _USUAL_LIMITS if usual < sent]:
            self.tokens, self._guessing = max(lower), True
        elif self._guessing:
            self.restore()
        return bool(lower)

    def lower(self, failure: ProviderError) -> bool:
        """False if the limit is not to blame, or can go no lower."""
        words, sent = without_commas(failure.detail), self.tokens
        if affordable := re.search(r"can only afford (\d{1,9})", words):
            return self._cap(int(affordable[1]) * 3 // 4)  # The balance goes on falling.
        if sent is None:
            return False
        numbers = _numbers(words)
        if failure.why is Why.ALLOWANCE and (excess := allowance_excess(words)):
            return self._make_room((sent - excess) * 3 // 4)  # The prompt goes on growing.
        if failure.why is Why.OVERFLOW and re.search(_ABOUT_INPUT, words):
            return sent in numbers and self._make_room(sent // 2)
        if failure.why in (Why.OVERFLOW, Why.REJECTED) and (sent in numbers or re.search(_LIMIT_FIELD, words)):
            return self._cap(max((number for number in numbers if number < sent), default=sent // 2))
        return False

    def _cap(self, tokens: int) -> bool:
        if tokens < LEAST_OUTPUT or (self.tokens and tokens >= self.tokens):
            return False
        self.tokens = self._most = tokens
        return True

    def _make_room(self, tokens: int) -> bool:
        if tokens < LEAST_ROOM:
            return False
        self.tokens = tokens
        return True


def without_commas(words: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3})", "", words)


def _numbers(words: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?<![\w.-])\d{4,9}\b", without_commas(words))]


def _is_round(tokens: int) -> bool:
    return tokens % 100 == 0 or tokens % 256 == 0


def filled_window(usage: Usage, limit: OutputLimit, *, estimated: bool = False) -> bool:
    """Whether a reply that was cut off met the end of the window. Most services report that as the output limit."""
    prompt, output = usage.input_tokens, usage.output_tokens
    if limit.tokens and output >= 0.95 * limit.tokens:
        return limit.crowded
    # People set round limits, which an estimate cannot show. If it was the window after all, the next reply is short.
    at_servers_limit = output >= SHORT_REPLY and (estimated or _is_round(output))
    return not at_servers_limit and prompt >= max(output, LEAST_PROMPT)


def history_tokens(request: ModelRequest) -> int:
    return sum(map(size, request.messages)) // CHARACTERS_PER_TOKEN


def could_shrink(request: ModelRequest) -> bool:
    """Whether there is enough to gain by compacting. The person's latest message would stay as it is."""
    last = request.messages[-1]
    fixed = size(last) if request.purpose == "turn" and isinstance(last, UserMessage) else 0
    return history_tokens(request) - fixed // CHARACTERS_PER_TOKEN >= LEAST_PROMPT


def ollama_can_refuse(version_reply: str) -> bool:
    """Whether it can be told to refuse a long prompt rather than cut it, by its answer to `GET /api/version`."""
    found = re.search(r'"version":\s*"(\d{1,9})\.(\d{1,9})\.(\d{1,9})', version_reply)
    return found is not None and tuple(map(int, found.groups())) >= _FIRST_OLLAMA_THAT_REFUSES


class SilentCut:
    """For a server that drops the start of a long prompt, and shows it only in the count of what it read."""

    def __init__(self) -> None:
        self._messages = self._tokens = 0

    def seen(self, request: ModelRequest, usage: Usage) -> bool:
        read, sent = usage.input_tokens, len(request.system) + sum(map(size, request.messages))
        grew = len(request.messages) > self._messages and isinstance(request.messages[-1], ToolResult)
        stood_still = grew and LEAST_WINDOW // 2 <= read <= self._tokens
        self._messages, self._tokens = len(request.messages), read
        return stood_still or (read > 0 and sent > max(read, LEAST_WINDOW) * MOST_CHARACTERS_PER_TOKEN)
