"""What a service's error means, from its status, its headers and its words."""

import re
import time
from collections.abc import Mapping

import msgspec

from moh.supervisor.providers.errors import ProviderError, Why

# Services agree on no field, and gateways nest one error's JSON in another's text, so the whole body is searched.
_INPUT = r"(context|prompt|input|request|messages?|conversation|payload|sequence|tokens?)"
_ROOM = (
    r"((context|token|length|input|size)[ _]limit|context[ _](window|size|length)|max\w*[ _](\w+[ _]){0,2}(tokens|len))"
)
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|request_too_large"
    r"|context( window| length)? (overflow|exceeded|is full)"
    r"|maximum (context|prompt) length|input token count.{0,40}exceeds|reduce the length of the messages"
    rf"|\b{_INPUT}( is| are| was| length| size| body)* too (long|large|big)"
    r"|too many (input |prompt )?tokens(?!, please wait| per)"
    rf"|(exceed(s|ed)?|(greater|longer|larger) than|not fit)\b.{{0,40}}{_ROOM}"
)
_QUOTA = (
    r"insufficient[_ ](quota|balance|credit|funds)|billing_not_active|credit balance is too low|all available credits"
    r"|(spend|spending|hard)[_ ]limit|reached your.{0,40}usage limit|key limit exceeded"
    r"|budget[_ ](has been )?exceeded|exceeded.?budget"
    r'|"quotaId":\s*"[^"]{0,99}PerDay'
)
# A failure with one of these has a cause other than the request's size, unless it also counts tokens.
_OTHER_CAUSE = (
    r"(not |n't |un)support|tool.?(call|use|choice|result)|polic|filter|flagged|unknown (field|param)|unrecognized"
    r"|not permitted|overloaded|server_error|api_error|unavailable|timeout|timed out"
)
_COUNT_OF_TOKENS = r"\d(,?\d{3}|k) (\w+ )?tokens|\b(tokens|context|window|length)\b[^\"]{0,30}\b\d{1,4},?\d{3}\b"
# An error inside a stream has no status of its own.
_STATUS_OF_NAME = {
    "rate_limit": 429,
    "authentication_error|permission_error|invalid_api_key": 401,
    "tool_use_failed": 500,
    "invalid_request|invalid_prompt|invalid_image|_policy": 400,
}


def from_response(status: int, headers: Mapping[str, str], body: str) -> ProviderError:
    if 300 <= status < 400:
        return ProviderError(Why.REDIRECTED, f"HTTP {status} to {headers.get('location', 'nowhere')}")
    why = _why(status, body)
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    if why in (Why.QUOTA, Why.OVERFLOW, Why.ALLOWANCE):
        retry = False
    failure = ProviderError(why, f"HTTP {status}: {_message(body)}", retry=retry, wait=_wait(headers, body))
    failure.vague = _vague(failure, maybe_server=status == 500 and _says("token|context|length", body))
    return failure


def from_stream(body: str) -> ProviderError:
    """An error that came after a 200."""
    code = re.search(r'"code":\s*"?([45]\d\d)\b', body)
    named = (status for names, status in _STATUS_OF_NAME.items() if re.search(names, body))
    failure = ProviderError(
        _why(int(code[1]) if code else next(named, 500), body), _message(body), wait=_wait({}, body)
    )
    failure.vague = _vague(
        failure, maybe_server=_says(_COUNT_OF_TOKENS, failure.detail) or not (code or _has_other_cause(body))
    )
    return failure


def allowance_excess(words: str) -> int:
    """By how many tokens one request is above all that the account may send in a minute."""
    found = re.search(r"Limit:? (\d{1,9}), Requested:? (\d{1,9})", words)
    return max(0, int(found[2]) - int(found[1])) if found else 0


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _has_other_cause(words: str) -> bool:
    return _says(_OTHER_CAUSE, words) and not _says(_COUNT_OF_TOKENS, words)


def _vague(failure: ProviderError, maybe_server: bool) -> bool:
    possible = failure.why is Why.REJECTED or (failure.why is Why.SERVER and maybe_server)
    return possible and not _has_other_cause(failure.detail)


def _why(status: int, body: str) -> Why:
    if "tool_use_failed" in body:  # First, since it quotes what the model wrote.
        return Why.SERVER
    if "in_flight_budget_exhausted" in body:
        return Why.RATE
    if status == 402 or _says(_QUOTA, body):
        return Why.QUOTA
    if allowance_excess(body) or (_says("request too large", body) and (status == 429 or _says("per min", body))):
        return Why.ALLOWANCE  # No wait would help.
    if status == 413 or (status not in (401, 403, 429) and _says(_OVERFLOW, body)):
        return Why.OVERFLOW
    if status >= 500 or status in (408, 409):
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
        elif isinstance(upstream := value.get("metadata"), dict) and isinstance(upstream.get("raw"), str):
            return _message(upstream["raw"])  # OpenRouter's own message is only "Provider returned error".
        else:
            value = value.get("message") or value.get("error") or value.get("detail") or value.get("response")
    return value if isinstance(value, str) else body


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the service asks for before another try."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    from email.utils import parsedate_to_datetime  # Imported late: it is slow to load, and only errors need it.

    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        delay = re.search(r'"retryDelay":\s*"(\d{1,9}(\.\d+)?)s"', body)
        return float(delay[1]) if delay else None
