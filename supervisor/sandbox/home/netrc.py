"""The person's `.netrc`, as commands get it: only the entries for their own indexes, with placeholders.

An index that only the project names gets none. A hostile one could name any host, and read all that the login can.
"""

import os
import re
from fnmatch import filter as matching
from netrc import NetrcParseError, netrc

from moh.supervisor.sandbox.home.credentials import Credentials, sites_of
from moh.supervisor.sandbox.home.sources import Sources
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import names_in

_INDEX = r"""(?m)(?:^url|index-url|find-links|^-[if])[ =\["']{1,9}https?://(?:[^/@\s]{1,99}@)?([\w.-]+)"""
_MAX_FILES = 10
_MAX_BYTES = 1 << 20


def _projects_indexes(project: str) -> set[str]:
    """The hosts that its files for Python's installers name."""
    lists = sorted(matching(names_in(project), "*requirements*.txt"))[:_MAX_FILES]
    texts = (read_text(f"{project}/{name}") for name in ("pyproject.toml", "uv.toml", "Pipfile", *lists))
    return {host.lower() for text in texts for host in re.findall(_INDEX, text)}


def copy_of(path: str, project: str, sources: Sources, credentials: Credentials, notices: list[str]) -> str:
    """Adds to `notices` each entry that an index needs and does not get."""
    if not os.path.isfile(path):
        return ""
    if os.path.getsize(path) > _MAX_BYTES:
        notices.append(f"{path} is over {_MAX_BYTES >> 20} MB, so no index gets its credential from there. Shorten it.")
        return ""
    addresses = [address for _, _, address in sources.addresses()]
    # Go fetches private modules from the hosts in their names.
    private = (value for _, keys, value in sources.texts() if keys[-1:] in (("GOPRIVATE",), ("GONOPROXY",)))
    addresses += [f"https://{each}" for value in private for each in value.split(",")]
    indexes = dict.fromkeys(site for address in addresses for site in sites_of(address))
    try:
        entries = netrc(path).hosts
    except (NetrcParseError, OSError, UnicodeError) as error:
        if any(site.host in read_text(path) for site in indexes):
            why = "is not UTF-8" if isinstance(error, UnicodeError) else "cannot be parsed"
            notices.append(f"{path} {why}, so no index gets its credential from there. Mend the file.")
        return ""
    lines, in_project = [], _projects_indexes(project)
    for host, (user, _, password) in entries.items():
        if sites := tuple(site for site in indexes if site.host == host.lower()):
            try:
                user, _, password = credentials.keep_pair(user, password, sites).partition(":")
                lines.append(f"machine {host} login {user or 'token'}{password and f' password {password}'}\n")
            except ValueError:
                notices.append(f"{path}: the password for {host} is too short to be kept secret, and is left out.")
        elif host.lower() in in_project:
            notices.append(
                f"{path}: the login for {host} is left out of the sandbox, as only the project names that index. "
                "To use it, start moh with the index's address in PIP_EXTRA_INDEX_URL."
            )
    return "".join(lines)
