"""Looking a file up in git's index (see gitformat-index(5)). The index may be forged, or be any bytes at all."""

import struct
from contextlib import suppress
from functools import cached_property
from hashlib import sha1, sha256

_EXTENDED, _INTENT_TO_ADD, _NAME_LENGTH = 0x4000, 0x2000, 0xFFF
_HASH_SIZES = (20, 32)

_Entry = tuple[bytes, bytes, bool]  # Its name; its mode, object and flags; and whether it is from `git add -N`.


class Index:
    """Its entries are parsed only where a search of its bytes cannot answer, as there may be very many."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def has_content(self, content: bytes) -> bool:
        """Under any name. git may have stored it with other line ends."""
        blobs = (b"blob %d\0%s" % (len(stored), stored) for stored in {content, content.replace(b"\r\n", b"\n")})
        return any(digest(blob).digest() in self._data for blob in blobs for digest in (sha1, sha256))

    def has_name(self, name: bytes) -> bool:
        is_compressed = self._data[4:8] == b"\0\0\0\4"
        return (is_compressed or name + b"\0" in self._data) and name in self._names

    def staged(self) -> dict[bytes, bytes] | None:
        """What is staged under each name, without the times and inodes that `git status` refreshes. None if unknown."""
        entries, is_whole = self._parse()
        staged: dict[bytes, bytes] = {}
        for name, what, _ in entries:
            staged[name] = staged.get(name, b"") + what  # In a conflict a name has several.
        return staged if is_whole else None

    @cached_property
    def _names(self) -> set[bytes]:
        return {name for name, _, is_only_intended in self._parse()[0] if not is_only_intended}

    def _parse(self) -> tuple[list[_Entry], bool]:
        """Also says whether these are all. A split index keeps most in another file."""
        for hash_size in _HASH_SIZES if self._data.startswith(b"DIRC") else ():
            with suppress(ValueError, IndexError, struct.error):
                entries, end = _entries(self._data, hash_size)
                return entries, not self._data.startswith(b"link", end)
        return [], False


def _entries(index: bytes, hash_size: int) -> tuple[list[_Entry], int]:
    """Also gives where they end."""
    version, count = struct.unpack_from("!2I", index, 4)
    entries, at, name = [], 12, b""
    for _ in range(count):
        start, at = at, at + 40 + hash_size
        flags, more_flags = struct.unpack_from("!2H", index, at)
        at += 4 if flags & _EXTENDED else 2
        staged = index[start + 24 : start + 28] + index[start + 40 : at]
        if version == 4:  # A name is the last one less some bytes, and then new ones.
            dropped = index[at] & 0x7F
            while index[at] & 0x80 and dropped <= len(name):
                at += 1
                dropped = (dropped + 1 << 7) | index[at] & 0x7F
            end = index.index(0, at + 1)
            name, at = name[: len(name) - dropped] + index[at + 1 : end], end + 1
        else:
            end = index.index(0, at)
            name, at = index[at:end], start + (end - start + 8) // 8 * 8
        if len(name) != flags & _NAME_LENGTH:
            raise ValueError("not an index with hashes of this size, or a name longer than any path")
        entries.append((name, staged, bool(flags & _EXTENDED and more_flags & _INTENT_TO_ADD)))
    return entries, at
