"""The text of a configuration file: reading it, parsing it as JSON with comments, and pointing into it."""

import json
import os
import re
import stat
from collections.abc import Iterator

from json_comments import strip_json
from msgspec import Struct

from moh.supervisor.errors import UsageError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16

Place = tuple[str | int, ...]  # The keys and list positions that lead to a value.

_TOKEN = re.compile(rb'(?P<key>"(?:[^"\\]|\\.)*+")\s*:|"(?:[^"\\]|\\.)*+"|[\[\]{}]|[^\s\[\]{},]+')


class Source(Struct, frozen=True):
    path: str
    text: str

    def parse(self) -> object:
        if not self.text.strip():
            return {}
        try:
            plain = strip_json(self.text)
            value = json.loads(plain)
        except json.JSONDecodeError as error:
            line = self._line(len(plain[: error.pos].encode()))
            found = repr(plain[error.pos]) if error.pos < len(plain) else "the end of the file"
            raise UsageError(
                f"{self.path}, line {line}: this is not JSON ({error.msg.removesuffix(' at').lower()} at {found}). "
                'Look there for a missing comma or bracket, stray text, or quotes other than ".'
            ) from None
        except RecursionError:
            raise self._too_deep() from None
        except ValueError:
            where = f"{self.path}, line {self._stray_line()}"
            raise UsageError(f"{where}: this is not JSON. Put text, such as a path, in double quotes.") from None
        # json keeps the last of a repeated key, and the first may hold a deny.
        seen = set()
        for place, offset in self._places():
            if place in seen:
                raise UsageError(
                    f"{self.path}, line {self._line(offset)}: {spell(place)} is given twice. Merge the two into one."
                )
            seen.add(place)
        return value

    def locate(self, place: Place) -> str:
        """Names the file, the line and the place. A place that the text lacks gets the line of what holds it."""
        offset = max((offset for found, offset in self._places() if found == place[: len(found)]), default=0)
        return f"{self.path}, line {self._line(offset)}" + (f", {spell(place)}" if place else "")

    def error(self, place: Place, problem: str) -> UsageError:
        return UsageError(f"{self.locate(place)}: {problem}")

    def _places(self) -> Iterator[tuple[Place, int]]:
        """Each key and list item of valid text, with its offset in bytes."""
        place: list[str | int] = []
        for token in _TOKEN.finditer(strip_json(self.text).encode()):
            if token[0] in (b"]", b"}"):
                place.pop()
            elif token["key"]:
                place[-1] = json.loads(token["key"])
                yield tuple(place), token.start()
            elif place and isinstance(place[-1], int):
                place[-1] += 1
                yield tuple(place), token.start()
            if token[0] in (b"[", b"{"):
                place.append(-1 if token[0] == b"[" else "")
                if len(place) > MAX_DEPTH:
                    raise self._too_deep()

    def _too_deep(self) -> UsageError:
        return UsageError(f"{self.path} nests more than {MAX_DEPTH} levels deep, which no setting does. Remove that.")

    def _line(self, offset: int) -> int:
        # strip_json blanks comments byte for byte, newlines included, so its offsets hold but its lines do not.
        return self.text.encode().count(b"\n", 0, offset) + 1

    def _stray_line(self) -> int:
        """The first line that fails with no position given: a lone slash, or a number of thousands of digits."""
        from bisect import bisect_left

        lines = self.text.split("\n")

        def fails(count: int) -> bool:
            try:
                json.loads(strip_json("\n".join(lines[:count]) + "\n"))
            except (ValueError, RecursionError) as error:
                return type(error) is ValueError
            return False

        return bisect_left(range(len(lines)), True, key=fails)


def spell(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in place).removeprefix(".")


def read_head(path: str) -> bytes:
    """A regular file's bytes, up to one more than the limit."""
    try:
        # Looked at before it is opened, since opening a device can set it off.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UsageError(f"{path} is not a regular file. Remove it, or put a file in its place.")
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return file.read(MAX_BYTES + 1) or b""
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Make it readable, or remove it.") from None


def read_source(path: str) -> Source | None:
    """None if there is no such name. Anything there but a small text file is an error: it may stand for denies."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot look for {path}: {error.strerror}. Make its folder readable.") from None
    data = read_head(path)
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a configuration file. Shorten it.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    # A comment ends only at \n, so with another line ending it would swallow the rules after it.
    return Source(path, re.sub("\r\n?", "\n", text))
