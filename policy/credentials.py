"""Telling a credential from other text: by its name, by its place in a login, or by its look.

Not found: a short password under a name that says nothing. Most runs need few of these patterns, so they are compiled
when first used.
"""

import re
from collections.abc import Iterable

# At the end of a name, or before `=`, these leave no doubt.
SURE_NAME = r"pass(?:wd|word|phrase)?|token|secret|credentials?|(?:api|access|private|auth)[-_]?key|oauth"
# Where a setting can be left out at little cost, a hint is enough. For a name from `name_of`.
_LIKELY_NAME = (
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTHORIZATION|HEADERS?(?:_|$)|(?:KEY|AUTH|IDENT)(?:_|$)|KEYFILE"
    r"|(?<!BY)(?<!COM)(?:PASS|PWD?|PAT|OTP)(?:_|$)|CLIENT_?CERT"
)
# These stand beside a credential, or say where it comes from.
_BESIDE_ONE = r".*(?:_ID|NAME|USER|SCHEME|PROVIDERS?|AUTH_TYPE|MIRROROF)|PATCH_.*"
_PLACE = r".*(?:URL|INDEX|REGISTRY|SERVER|SERVICE)"
_HEADER = rf"(?i){SURE_NAME}|auth|key|cookie|jwt|session|signature"

TOKEN_STARTS = ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxa-", "xoxb-", "xoxp-", "sk-")
_RANDOM = r"(?<![A-Za-z0-9])(?:(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}|[A-Za-z0-9]{24})"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def name_of(keys: Iterable[str]) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", "_".join(keys).upper()).strip("_")


def names_credential(name: str, value: str = "/") -> bool:
    """`@auth0:registry` holds an address, and `pypi-token.my-registry` does not."""
    is_place = "/" in value and re.fullmatch(_PLACE, name)
    return bool(re.search(_LIKELY_NAME, name)) and not re.fullmatch(_BESIDE_ONE, name) and not is_place


def names_credential_header(name: str) -> bool:
    return bool(re.search(_HEADER, name))


def has_random_run(text: str) -> bool:
    """Sixteen letters and digits mixed, or twenty-four of either."""
    return bool(re.search(_RANDOM, text))


def looks_random(word: str) -> bool:
    """The names of options do not count, nor do paths: Nix has a hash in each."""
    value = re.sub(r"^-[\w.:+-]*=?", "", word)
    is_random = has_random_run(value) or bool(re.search(_UUID, value))
    return is_random and not re.match(r"(?:[\w.-]*=)?(?:file://)?[/~]", value)


def is_filler(password: str) -> bool:
    return password in ("", "x-oauth-basic")


def user_is_token(user: str, password: str) -> bool:
    """Some services take the token as the user's name, with no password or a fixed one."""
    return is_filler(password) or looks_random(user)
