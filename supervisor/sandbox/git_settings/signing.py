"""Signing through the person's agent. git starts the script `sign`, which says what to let in if that fails."""

import os
from collections.abc import Iterable
from glob import glob

from moh.supervisor.sandbox.git_settings.named import NamedFiles

_SCRIPT = os.path.join(os.path.dirname(os.path.realpath(__file__)), "sign")
# The script takes the place of these programs, and finds the person's choice under another key.
RENAMED = {"gpg.program": "moh.gpg", "gpg.openpgp.program": "moh.gpg", "gpg.ssh.program": "moh.sshkeygen"}
SETTINGS = [("gpg.program", _SCRIPT), ("gpg.ssh.program", _SCRIPT)]


def is_set_up(settings: Iterable[tuple[str, str]]) -> bool:
    return any(key.startswith("gpg.") or key.endswith(("gpgsign", ".signingkey")) for key, _ in settings)


def gpg_settings(named: NamedFiles) -> list[tuple[str, str]]:
    """Lets in gpg's public keys, and tells the script where they and the agent are."""
    usual = os.path.expanduser("~/.gnupg")
    home = os.environ.get("GNUPGHOME") or usual
    for name in ("pubring.kbx", "pubring.gpg", "trustdb.gpg"):
        named.add(f"{home}/{name}")
    runtime = f"/run/user/{os.getuid()}/gnupg"
    sockets = [
        f"{home}/S.gpg-agent",
        *glob(f"{runtime}/S.gpg-agent" if home == usual else f"{runtime}/d.*/S.gpg-agent"),
    ]
    return [("moh.gpghome", home), ("moh.gpgagent", next(filter(os.path.exists, sockets), sockets[0]))]
