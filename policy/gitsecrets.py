"""Finding the credentials in git's files, and putting placeholders in their place. Both sides share this.

Guarantees: a placeholder follows from the file's path, the setting and the host, never from the value. A value is put
back only into the setting that it came from, with all the rest of that setting unchanged.
Does not: know a secret that has a plain look under a plain name, such as a short word in an alias.
"""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from msgspec import Struct

from moh.policy import gitconfig
from moh.policy.credentials import (
    SURE_NAME,
    TOKEN_STARTS,
    has_random_run,
    is_filler,
    names_credential_header,
    user_is_token,
)
from moh.policy.gitconfig import Piece
from moh.policy.secrets import PLACEHOLDER, placeholder

# Most runs need few of these, so they are compiled when first used.
_ADDRESS = r"""\b(?P<scheme>\w+://)(?P<login>[^/\s"]+)@(?P<host>[^/\s"'?#]*)"""
_IN_TEXT = (
    rf"""(?ai)((?:(?:{SURE_NAME})["']?[=:] ?|--(?:password|token) |bearer |authorization: ?\w+ """
    r"""|(?:-u|--user) ?["']?[\w.@-]{1,256}:|sshpass -p ?)["']?)(?![$%`(]|(?:bearer|basic) )([^\s"';&|)\\]+)"""
    rf"|()\b((?:{'|'.join(TOKEN_STARTS)})[\w-]{{12,}})"
)
# `_IN_TEXT` is slow to compile, and finds nothing without one of these.
_HINTS = ("pass", "token", "secret", "credential", "key", "auth", "bearer", *TOKEN_STARTS)
# A program with plain words for arguments, or text that takes the password from a variable or another program.
_PLAIN_HELPER = r"""!?[\w/.~-]*(?: +(?:[a-z-]+|--[a-z-]+[= ](?:\d+|[~/$][\w/.-]+)|\$@))*|.*password=["']?\$.*"""
_WORDS_IN_A_NAME = r"[A-Za-z]?[a-z]*(?:[A-Z][a-z]{2,})+"  # As in ssh's `PreferredAuthentications`.
_SWITCH = r"(?i)|true|false|yes|no|on|off|\d"


class Credential(Struct, frozen=True):
    name: str
    value: str
    # The address that it is for. Empty for a header that git sends everywhere; None if it is not for HTTP.
    address: str | None

    def __repr__(self) -> str:
        return f"Credential({self.name!r})"


def is_log(path: str) -> bool:
    """Whether this file of git's is no config, but may repeat an address."""
    return bool(re.search(r"/(?:FETCH_HEAD|logs/(?:HEAD|refs/.+|[^/]+\.log))\Z", path))


def is_helper(key: str) -> bool:
    return key.startswith("credential.") and key.endswith(".helper")


def is_command(key: str) -> bool:
    ends = ("command", "cmd", "program", "editor", "pager", ".clean", ".smudge", ".process", ".textconv", ".driver")
    others = ("core.fsmonitor", "diff.external", "interactive.difffilter")
    return key.startswith(("alias.", "pager.")) or key.endswith(ends) or key in others


class Masking:
    """For one file. `found` has what was taken out so far."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.found: list[Credential] = []
        self._values: dict[str, dict[str, int]] = {}  # By key, each value with its number.

    def text(self, text: str) -> str:
        if is_log(self._path):
            return self._addresses("an address", text, is_usable=False)

        def masked(piece: Piece) -> str | None:
            if (new := self._piece(piece)) == piece:
                return None
            if new.kind == "setting":  # Some readers take the file's size from its name, so it is kept if it can be.
                return f" {gitconfig.spelled(new.value)}".ljust(piece.end - piece.start)
            return gitconfig.heading(new.key) if new.kind == "heading" else new.value

        return _replaced(text, masked)

    def restored(self, old: str, new: str) -> str:
        """`new` is a changed copy of the masked `old`."""
        originals: dict[tuple[str, ...], str] = {}
        keys = {key for key, _ in gitconfig.settings(new)}
        for piece in gitconfig.pieces(old):
            if (masked := self._piece(piece)) != piece and piece.start >= 0:
                originals[masked[:3]] = old[piece.start : piece.end]
                if masked.key not in keys and gitconfig.remotes([(piece.key, "")]):
                    originals["renamed", masked.value] = old[piece.start : piece.end]

        def original(piece: Piece) -> str | None:
            renamed = originals.get(("renamed", piece.value)) if gitconfig.remotes([(piece.key, "")]) else None
            return originals.get(piece[:3], renamed)

        return _replaced(new, original)

    def setting(self, key: str, value: str) -> tuple[str, str]:
        prefix, _, name = key.rpartition(".")
        key = f"{self._prefix(prefix)}.{name}"
        return key, self._value(key, name, value)

    def _piece(self, piece: Piece) -> Piece:
        if piece.kind == "heading":
            return piece._replace(key=self._prefix(piece.key))
        if piece.kind == "comment":
            return piece._replace(value=self._comment(piece.value))
        key, value = self.setting(piece.key, piece.value)
        return piece._replace(key=key, value=value)

    def _prefix(self, prefix: str) -> str:
        return self._addresses(prefix.partition(".")[0], prefix, is_usable=True)

    def _comment(self, comment: str) -> str:
        """It may be a setting that was switched off."""
        inner = Masking(f"a comment in {self._path}")
        for key, value in gitconfig.settings(comment.lstrip("#; \t")):
            inner.setting(f"http{key}", value)
        inner._free_text("text", comment)
        return f"# {self._hide('a comment', comment)}" if inner.found else comment

    def _value(self, key: str, name: str, value: str) -> str:
        if re.fullmatch(_SWITCH, value):
            return value
        if name == "extraheader":
            return self._header(key, value)
        if name.endswith("proxy") and "@" in value:
            login, _, host = value.rpartition("@")
            return re.sub(r"(?<=:)(?!//).+", lambda found: self._hide(key, found[0]), login) + f"@{host}"
        if is_helper(key):
            is_plain = re.fullmatch(_PLAIN_HELPER, value, re.DOTALL) and not has_random_run(value)
            return self._free_text(key, value) if is_plain else self._hide(key, value)
        if is_command(key):
            # A word with a slash is a path, such as one in Nix's store.
            return re.sub(r"[\w+/.-]+", lambda word: self._if_random(key, word[0]), self._free_text(key, value))
        if name not in ("askpass", "signingkey") and re.search(rf"(?:{SURE_NAME}|\.pat|\.key)\Z", key):
            return self._hide(key, value)
        return self._free_text(key, self._addresses(key, value, is_usable=True))

    def _if_random(self, key: str, word: str) -> str:
        runs = (run for run in re.findall(r"[A-Za-z0-9]+", word) if not re.fullmatch(_WORDS_IN_A_NAME, run))
        return self._hide(key, word) if "/" not in word and any(map(has_random_run, runs)) else word

    def _free_text(self, key: str, text: str) -> str:
        def hide(found: re.Match[str]) -> str:
            return (found[1] or "") + self._hide(key, found[2] or found[4])

        text = self._addresses(key, text, is_usable=False)
        if not (any(hint in text.lower() for hint in _HINTS) or ("-u" in text and ":" in text)):
            return text
        # The login of an address has been dealt with, and `x-access-token:` in it would match again.
        parts = re.split(r"(://[^/\s]+@)", text)
        return "".join(part if at % 2 else re.sub(_IN_TEXT, hide, part) for at, part in enumerate(parts))

    def _addresses(self, key: str, text: str, *, is_usable: bool) -> str:
        def hide(found: re.Match[str]) -> str:
            if found["scheme"] == "ssh://" and ":" not in found["login"]:
                return found[0]  # An account's name, however odd. The key is the credential.
            address = found["scheme"] + found["host"]
            is_http = is_usable and address.lower().startswith(("http://", "https://"))
            login = self._login(f"{key} at {found['host']}", found["login"], address if is_http else None, unquote)
            return f"{found['scheme']}{login}@{found['host']}"

        return re.sub(_ADDRESS, hide, text) if "@" in text and "://" in text else text

    def _login(self, key: str, login: str, address: str | None, decode: Callable[[str], str]) -> str:
        user, colon, password = login.partition(":")
        # A name alone is most often a person's, which git needs as it is to look up their password.
        is_long = len(user) >= 20 or (len(user) >= 12 and re.search(r"\d", user))
        if user_is_token(user, password) if colon else has_random_run(user) or (address and is_long):
            user = self._hide(f"the user of {key}", decode(user), address)
        return user + colon + (password if is_filler(password) else self._hide(key, decode(password), address))

    def _header(self, key: str, header: str) -> str:
        name, colon, value = header.partition(":")
        if not (names_credential_header(name) or has_random_run(value)):
            return header
        if not colon:
            return self._hide(key, header)
        address, value = key.partition(".")[2].rpartition(".")[0], value.strip()
        scheme, space, token = value.partition(" ")
        if not (space and name.lower().endswith("authorization")):
            hidden = self._hide(key, value, address)
            return header if hidden == value else f"{name}: {hidden}"
        with suppress(ValueError):
            if scheme.lower() == "basic" and ":" in (login := a2b_base64(token, strict_mode=True).decode()):
                masked = self._login(key, login, address, str).encode()
                return f"{name}: {scheme} {b2a_base64(masked, newline=False).decode()}"
        return f"{name}: {scheme} {self._hide(key, token.strip(), address)}"

    def _hide(self, key: str, value: str, address: str | None = None) -> str:
        if not value or PLACEHOLDER.fullmatch(value.removeprefix("# ")):
            return value.removeprefix("# ")
        values = self._values.setdefault(key, {})
        is_new = value not in values
        number = values.setdefault(value, len(values))
        name = f"{key} in {self._path}" + (f" ({number + 1})" if number else "")
        if is_new:
            self.found.append(Credential(name, value, address))
        return placeholder(name)


def _replaced(text: str, replacement: Callable[[Piece], str | None]) -> str:
    parts, done = [], 0
    for piece in gitconfig.pieces(text):
        if (new := replacement(piece)) is not None and piece.start >= 0:
            parts += [text[done : piece.start], new]
            done = piece.end
    return "".join([*parts, text[done:]])
