"""One conversation's dealings with one service: what to send, and how a failure changes the next request. No I/O."""

import re

from msgspec.structs import replace

from moh.supervisor.providers import efforts, sizes
from moh.supervisor.providers.bodies import Bodies
from moh.supervisor.providers.errors import ProviderError, RequestAdjusted, Why
from moh.supervisor.providers.model import ModelReply, ModelRequest
from moh.supervisor.providers.protocols.dialect import Dialect, ReplyParser

# How many in a row it takes for the request's size to be blamed.
VAGUE_FAILURES = 3
VAGUE_REJECTIONS = 2
BLANK_REPLIES = 3
CRASHES = 3  # Likewise for its images.

_MAY_BE_SIZE = (Why.REJECTED, Why.SERVER, Why.BROKEN, Why.MALFORMED)
_STALE_ECHO = r"bound to a different conversation|signature|encrypted.content|not persisted|required 'reasoning' item"
_ABOUT_ECHO = rf"{_STALE_ECHO}|reasoning_(content|details)|\bblocks?\b|\bitem\b"
_BUSY = r"http (50[234]|529)|overloaded|unavailable"


class Negotiation:
    def __init__(self, dialect: Dialect, *, cuts_silently: bool) -> None:
        self.dialect = dialect
        self.bodies = Bodies(dialect)
        self._silent_cut = sizes.SilentCut() if cuts_silently else None
        self._longest_answered = 0  # In bytes.
        self._vague_failures = self._blank_replies = self._crashes = 0

    def checked_reply(self, request: ModelRequest, parser: ReplyParser) -> ModelReply:
        reply, usage, limit = parser.finish(), parser.usage, self.dialect.limit
        limit.accept()
        if usage and self._silent_cut and self._silent_cut.seen(request, usage):
            raise ProviderError(Why.OVERFLOW, f"Ollama read only {usage.input_tokens} tokens of the prompt")
        self._vague_failures = self._crashes = 0
        reply = replace(reply, message=self.bodies.images.settle(request.messages, reply.message))
        if reply.stop != "truncated":
            return reply
        counted = usage if usage and usage.input_tokens else None  # Some servers give zeros.
        if not sizes.filled_window(counted or parser.estimate(request), limit, estimated=counted is None):
            return reply
        limit.restore()
        return replace(reply, stop="full")

    def watch_for_blanks(self, reply: ModelReply, request: ModelRequest, length: int) -> None:
        """Some servers answer a full window with nothing, or with a stop reason of their own."""
        message = reply.message
        if reply.stop == "stopped" or (reply.stop == "complete" and not message.calls and not message.text.strip()):
            self._blank_replies += 1
            if self._blank_replies >= BLANK_REPLIES and self._may_be_too_long(request, length):
                raise ProviderError(Why.OVERFLOW, f"{self._blank_replies} replies were empty or stopped early")
        elif reply.stop != "full":
            self._longest_answered = max(self._longest_answered, length)
            if request.purpose == "turn":  # A summary does not show that the conversation now fits.
                self._blank_replies = 0

    def _may_be_too_long(self, request: ModelRequest, length: int) -> bool:
        return length > self._longest_answered and sizes.could_shrink(request)

    def diagnose(self, failure: ProviderError, request: ModelRequest, length: int) -> ProviderError:
        if isinstance(failure, RequestAdjusted):
            return failure
        words = failure.detail.lower()
        if len(model := self.dialect.route.model.lower()) > 3:
            words = words.replace(model, "")  # Its name may hold "thinking" or "image".
        if self._objects_to_reasoning(failure, request, words):
            sent = self.dialect.effort(request)
            if self._reason_otherwise(request, words):
                effort = self.dialect.effort(request)
                change = "" if effort == sent else f"asking for {effort} effort instead; "
                return RequestAdjusted(failure.why, change + failure.detail)
            if request.effort:
                return ProviderError(Why.EFFORT, failure.detail)
        if self._adjust(failure, request, words):
            return RequestAdjusted(failure.why, failure.detail)
        self._vague_failures = self._vague_failures + 1 if failure.vague else 0
        # It may be an overflow in unknown words. If only shorter requests have passed, compacting is worth a try.
        suspect = self._may_be_too_long(request, length)
        if failure.vague and suspect:
            if self._vague_failures >= (VAGUE_FAILURES if failure.retry else VAGUE_REJECTIONS):
                failure = ProviderError(Why.OVERFLOW, failure.detail)
            else:
                failure.retry = True
        if failure.why in _MAY_BE_SIZE:
            failure.shorter_may_pass = suspect or (request.purpose == "turn" and sizes.could_shrink(request))
        if failure.why in (Why.OVERFLOW, Why.ALLOWANCE):
            self.dialect.limit.restore()
        return failure

    def _objects_to_reasoning(self, failure: ProviderError, request: ModelRequest, words: str) -> bool:
        refused = failure.why is Why.REJECTED or (failure.why is Why.SERVER and "effort" in words)
        asked = request.effort or self.dialect.wants_summary(request)
        return bool(
            refused and asked and re.search("effort|think|reasoning", words) and not re.search(_ABOUT_ECHO, words)
        )

    def _reason_otherwise(self, request: ModelRequest, words: str) -> bool:
        """Gives up the summary, or moves to another form or the nearest effort. An effort is never just dropped."""
        dialect = self.dialect
        sent = dialect.effort(request)
        if dialect.wants_summary(request) and (not sent or re.search("summar|display", words)):
            dialect.summaries = False
            return True
        if not sent:
            return False
        if dialect.use_older_reasoning(sent, words):
            return True
        left = efforts.still_possible(dialect.efforts, sent, words)
        dialect.efforts = left or dialect.efforts
        return bool(left)

    def _adjust(self, failure: ProviderError, request: ModelRequest, words: str) -> bool:
        """Changes what the service may have objected to, or it would refuse every later request too."""
        limit, images = self.dialect.limit, self.bodies.images
        if self.dialect.adapt(failure) or limit.lower(failure):
            return True
        refused = failure.why in (Why.REJECTED, Why.NOT_FOUND, Why.SERVER)
        if refused and re.search(_STALE_ECHO, words) and self.bodies.leave_out_echoes(request):
            return True
        # No two servers refuse an image in the same words, and some use 404 or 500.
        names_image = (refused or failure.why is Why.OVERFLOW) and "image" in words
        if not names_image and limit.guess(failure, request):
            return True
        suspect = names_image or self._may_be_images(failure, request, words)
        return suspect and images.leave_out_others(request.messages, words)

    def _may_be_images(self, failure: ProviderError, request: ModelRequest, words: str) -> bool:
        if failure.why is Why.OVERFLOW:  # Of bytes, or one that compacting cannot mend.
            return words.startswith("http 413") or not sizes.could_shrink(request)
        if failure.why in (Why.SERVER, Why.BROKEN) and not re.search(_BUSY, words):
            if self.bodies.images.searching:
                return True
            self._crashes += 1
            return self._crashes % CRASHES == 0
        return failure.why is Why.REJECTED
