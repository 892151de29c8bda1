"""Reading a file that may be anything: huge, a pipe, a terminal, or not text."""

import os
import re
import stat
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress

from moh.supervisor.errors import Failure

_MAX_FILE = 1 << 20
MAX_GIT_CONFIG = 16 << 20


def _read(path: str, limit: int) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def read_text(path: str, limit: int = _MAX_FILE) -> str:
    """The start of a regular file's text. It is empty for anything else, and for a file that cannot be read."""
    return _read(path, limit).decode("utf-8-sig", "replace").replace("\0", "")


def read_settings(path: str) -> str:
    """As `read_text`, in the encoding that the file declares. With none, bytes that are not UTF-8 become surrogates."""
    data = _read(path, _MAX_FILE)
    with suppress(UnicodeError, LookupError):
        if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            return data.decode("utf-16").replace("\0", "")
        if declared := re.match(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w-]+)""", data):
            return data.decode(declared[1].decode()).replace("\0", "")
    return data.decode("utf-8-sig", "surrogateescape").replace("\0", "")


def read_git_config(path: str) -> str:
    """All of it, as git obeys all of it. git knows no encoding, so `os.fsencode` gives the same bytes back."""
    if len(data := _read(path, MAX_GIT_CONFIG + 1)) > MAX_GIT_CONFIG:
        raise Failure(f"git's settings in {path} are over {MAX_GIT_CONFIG >> 20} MB, too much to check. Shorten them.")
    return os.fsdecode(data.removeprefix(BOM_UTF8)).replace("\0", "")
