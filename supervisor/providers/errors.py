"""Why one attempt at a reply failed."""

from enum import StrEnum


class Why(StrEnum):
    """The kinds of failure. They are fixed phrases, since usage exports carry them."""

    UNREACHABLE = "unreachable"
    BROKEN = "connection lost"
    STALLED = "stalled"
    RATE = "rate limited"
    SERVER = "server error"
    MALFORMED = "malformed reply"
    TOO_LARGE = "reply too large"
    QUOTA = "out of quota"
    KEY = "key refused"
    NOT_FOUND = "not found"
    REDIRECTED = "redirected"
    REJECTED = "request rejected"
    EFFORT = "effort refused"
    OVERFLOW = "context overflow"
    ALLOWANCE = "larger than the rate limit"
    UNCHECKED = "prompt may be cut"
    SETUP = "bad network settings"
    EXHAUSTED = "recording ended"


class ProviderError(Exception):
    """`detail` may hold the service's own words, and so a key: only the router, which removes keys, shows it."""

    def __init__(self, why: Why, detail: str, *, retry: bool | None = None, wait: float | None = None) -> None:
        super().__init__(why)
        self.why, self.detail, self.wait = why, detail, wait
        self.retry = why in _TRANSIENT if retry is None else retry
        self.vague = False  # Whether the service named no cause. It may then be a context overflow.
        self.shorter_may_pass = False  # Whether compacting is worth a try, once all else has failed.


class RequestAdjusted(ProviderError):
    """The request was changed to avoid this error. It uses up no retry, since only a few changes are possible."""


_TRANSIENT = {Why.UNREACHABLE, Why.BROKEN, Why.STALLED, Why.RATE, Why.SERVER, Why.MALFORMED}
