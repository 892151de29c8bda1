"""Which of a conversation's images a service is sent. No I/O.

An image stays in the history, so one that a service refuses would fail every later request too.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from moh.supervisor.conversations.events import AssistantMessage, Echo, Message, images_of
from moh.supervisor.providers.services import Route

REFUSED = (
    "\n[An image was left out here: the service refused it. It may be broken or too large, or you take no images.]"
)
CROWDED_OUT = "\n[An image was left out here to make room for newer ones.]"
MOST_TRIED_ALONE = 4

_SAVED_AS = "refusedImages"
_TEXT_ONLY = (
    r"support (for )?(image|vision)s?\b(?! (format|type|size))|image(s| inputs?|_url) (is|are) (not|only) supported"
    r"|not a multi-?modal|must be a string|variant .image_url"
)


class Room(Struct, frozen=True):
    """For the images of one request."""

    count: int
    size: int  # Of their base64, in bytes.

    def holds(self, sizes: Sequence[int], share: float = 1) -> bool:
        return len(sizes) <= self.count * share and sum(sizes) <= self.size * share


# Anthropic takes 100 images, and Gemini 20 MB with the text.
_USUAL_ROOM = Room(100, 16_000_000)
_ROOM_OF_VENDOR = {"groq": Room(5, 3_500_000), "mistral": Room(8, _USUAL_ROOM.size)}


def place(sent_at: datetime, index: int) -> str:
    """Names an image by its message's time. So the model may try the same picture again."""
    return f"{sent_at.timestamp():.6f}/{index}"


class Images:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._room = _ROOM_OF_VENDOR.get(route.vendor or "", _USUAL_ROOM)
        self._refused: set[str] = set()
        self._text_only = False
        self._end_search()

    def _end_search(self) -> None:
        self._suspects: set[str] = set()  # Left out on trial.
        self._tried: list[set[str]] = []
        self._said_text_only = False

    @property
    def searching(self) -> bool:
        return bool(self._suspects)

    def notes(self, messages: Sequence[Message]) -> dict[str, str]:
        """What stands in for each image that is left out, by its place."""
        batches = _batches(messages)
        crowded_out = self._crowded_out(batches)
        self._refused |= self._saved(messages)
        if self._text_only:
            self._refused.update(each for batch in batches for each in batch)
        return dict.fromkeys(crowded_out, CROWDED_OUT) | dict.fromkeys(self._refused | self._suspects, REFUSED)

    def _crowded_out(self, batches: Sequence[dict[str, int]]) -> Iterator[str]:
        """The oldest. Half of the room is cleared at a time, since each change to the past loses the prompt cache."""
        places: deque[str] = deque()
        sizes: deque[int] = deque()
        for batch in batches:
            places.extend(batch)
            sizes.extend(batch.values())
            if self._room.holds(sizes):
                continue
            while len(sizes) > 1 and not self._room.holds(sizes, 1 if places[0] in batch else 0.5):
                sizes.popleft()
                yield places.popleft()

    def leave_out_others(self, messages: Sequence[Message], words: str) -> bool:
        """Tries the request without the next likely culprits. False, and all are back, once none is left to try."""
        self._suspects = set()
        left_out = self.notes(messages)
        *earlier, latest = ([each for each in batch if each not in left_out] for batch in _batches(messages))
        old = [each for batch in earlier for each in batch]
        self._said_text_only |= re.search(_TEXT_ONLY, words) is not None
        trials = [old + latest] if self._said_text_only else _trials(old, latest)
        for suspects in map(set, trials):
            if suspects and suspects not in self._tried:
                self._tried.append(suspects)
                self._suspects = suspects
                return True
        self._end_search()
        return False

    def settle(self, messages: Sequence[Message], reply: AssistantMessage) -> AssistantMessage:
        """The request passed, so the suspects stay out. They are saved with its reply, for when it is resumed."""
        self._refused |= self._suspects
        self._text_only |= self._said_text_only
        self._end_search()
        if not self._refused:
            return reply
        present = {each for batch in _batches(messages) for each in batch}
        if not (unsaved := (self._refused & present) - self._saved(messages)):
            return reply
        items = reply.echo.items if reply.echo else {}
        return replace(reply, echo=Echo(self._route.name, items | {_SAVED_AS: sorted(unsaved)}))

    def _saved(self, messages: Sequence[Message]) -> set[str]:
        echoes = (each.echo for each in messages if isinstance(each, AssistantMessage) and each.echo)
        ours = (echo.items for echo in echoes if echo.route == self._route.name and isinstance(echo.items, dict))
        return {each for items in ours for each in items.get(_SAVED_AS, ())}


def _batches(messages: Sequence[Message]) -> list[dict[str, int]]:
    """The images' sizes by place, grouped by the request that first held them. The last group is the new ones."""
    batches = [
        {place(each.ts, index): len(image.base64) for each in run for index, image in enumerate(images_of(each))}
        for is_reply, run in groupby(messages, lambda each: isinstance(each, AssistantMessage))
        if not is_reply
    ]
    return batches or [{}]


def _trials(old: list[str], new: list[str]) -> list[list[str]]:
    """What to leave out, in the order to try it. The old go first: if there are too many, the new must not suffer."""
    alone = [[each] for each in new] if len(new) <= MOST_TRIED_ALONE else []
    return [old, *alone, old + new[:-1], new, old + new]
