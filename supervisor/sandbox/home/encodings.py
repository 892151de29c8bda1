"""Reading a settings file that may not be UTF-8, so that its copy says the same or the cause is named."""

import re
from contextlib import suppress

from moh.policy.credentials import name_of, names_credential
from moh.supervisor.sandbox.home import formats
from moh.supervisor.sandbox.home.formats import Keys, Tree, leaves
from moh.supervisor.sandbox.textfile import read_settings

_RAW_BYTE = re.compile("[\udc80-\udcff]")


class NotUtf8(Exception):
    pass


def tree_of(path: str, form: str) -> Tree | None:
    """None if it cannot be parsed. Raises NotUtf8 for bytes that a copy could not keep."""
    text = read_settings(path)
    readable, count = _RAW_BYTE.subn("\ufffd", text)
    tree = formats.parse(readable, form)
    if not count or (tree is not None and "\ufffd" not in repr(tree)):  # Comments are dropped anyway.
        return tree
    if (tree := formats.parse(text, form)) and all(_can_keep(keys, str(value)) for keys, value in leaves(tree)):
        with suppress(UnicodeError):
            formats.unparse(tree, form)
            return tree
    raise NotUtf8


def _can_keep(keys: Keys, value: str) -> bool:
    """Paths, addresses and credentials also go to the worker, in messages that must be UTF-8."""
    if _RAW_BYTE.search("".join(keys)):
        return False
    return not (_RAW_BYTE.search(value) and (re.search("[/~$]", value) or names_credential(name_of(keys), value)))
