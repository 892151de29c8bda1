"""Why one attempt at a reply failed, and what a service's error means."""

import re
import time
from collections.abc import Mapping
from enum import StrEnum

import msgspec


class Why(StrEnum):
    """Fixed phrases, since exports carry them."""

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
    OVERFLOW = "context overflow"
    SETUP = "bad network settings"
    EXHAUSTED = "recording ended"


class Trouble(Exception):
    """`detail` may hold the service's own words, and so a key: only the router, which removes keys, shows it."""

    def __init__(self, why: Why, detail: str, *, retry: bool | None = None, wait: float | None = None) -> None:
        super().__init__(why)
        self.why, self.detail, self.wait = why, detail, wait
        self.retry = why in _PASSING if retry is None else retry


_PASSING = {Why.UNREACHABLE, Why.BROKEN, Why.STALLED, Why.RATE, Why.SERVER, Why.MALFORMED}
# Services agree on no field, and gateways nest one error's JSON in another's text, so the whole body is searched.
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|request_too_large|prompt is too long|maximum context length"
    r"|input token count.{0,40}exceeds|reduce the length of the messages|maximum prompt length"
    r"|(exceeds?|greater than).{0,40}context (limit|window|size|length)"
)
_QUOTA = (
    r"insufficient_quota|billing_not_active|spend_limit_reached|credit balance is too low"
    r'|"quotaId":\s*"[^"]{0,99}PerDay'
)
# An error inside a stream has no status of its own.
_STATUS_OF_NAME = {
    "rate_limit": 429,
    "authentication_error|permission_error|invalid_api_key": 401,
    "tool_use_failed": 500,
    "invalid_request|invalid_prompt|invalid_image|_policy": 400,
}


def from_response(status: int, headers: Mapping[str, str], body: str) -> Trouble:
    if 300 <= status < 400:
        return Trouble(Why.REDIRECTED, f"HTTP {status} to {headers.get('location', 'nowhere')}")
    why = _why(status, body)
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    if why in (Why.QUOTA, Why.OVERFLOW):
        retry = False
    return Trouble(why, f"HTTP {status}: {_message(body)}", retry=retry, wait=_wait(headers, body))


def from_stream(body: str) -> Trouble:
    """An error that came after a 200."""
    code = re.search(r'"code":\s*"?([45]\d\d)\b', body)
    named = (status for names, status in _STATUS_OF_NAME.items() if re.search(names, body))
    return Trouble(_why(int(code[1]) if code else next(named, 500), body), _message(body), wait=_wait({}, body))


def _why(status: int, body: str) -> Why:
    if status == 413 or (status != 429 and re.search(_OVERFLOW, body, re.IGNORECASE)):
        return Why.OVERFLOW
    if "in_flight_budget_exhausted" in body:
        return Why.RATE
    if status == 402 or re.search(_QUOTA, body):
        return Why.QUOTA
    if status >= 500 or status in (408, 409) or "tool_use_failed" in body:
        return Why.SERVER
    if status in (401, 403) or re.search(r"API key not valid|Incorrect API key|valid API key", body):
        return Why.KEY
    return {404: Why.NOT_FOUND, 429: Why.RATE}.get(status, Why.REJECTED)


def _message(body: str) -> str:
    """The sentence inside an error, whichever wrappers it has."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return body
    while value and isinstance(value, dict | list):
        if isinstance(value, list):
            value = value[0]
        else:
            value = value.get("message") or value.get("error") or value.get("detail") or value.get("response")
    return value if isinstance(value, str) else body


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the service asks for before another try."""
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        delay = re.search(r'"retryDelay":\s*"(\d{1,9}(\.\d+)?)s"', body)
        return float(delay[1]) if delay else None
