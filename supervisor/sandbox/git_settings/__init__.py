"""git's settings, as commands get them: whole, but for their credentials, which go to the vault.

Guarantees: only the person's own settings let a file in, and never a private key or a store of credentials.
Does not: follow a change that the person makes during a conversation.
"""

from msgspec import Struct

from moh.policy.fence import Fence
from moh.supervisor.sandbox.git_settings import audiences
from moh.supervisor.sandbox.git_settings.personal import PersonalSettings
from moh.supervisor.sandbox.git_settings.project import RepositorySettings
from moh.supervisor.secrets.vault import Vault


class GitSettings(Struct, frozen=True):
    seeds: dict[str, str]  # Files of the private home, by their path in it.
    readable: tuple[str, ...] = ()  # Files and folders that the settings name.
    programs: tuple[str, ...] = ()  # Programs that they name, which need their toolchains.
    env: dict[str, str] = {}
    stand_ins: dict[str, bytes] = {}
    masked: tuple[str, ...] = ()  # See Plan.masked.


def git_settings(fence: Fence, vault: Vault) -> GitSettings:
    project = RepositorySettings(fence)
    personal = PersonalSettings(fence, project)
    for secret in audiences.secrets(personal, project):
        vault.keep(secret)
    return GitSettings(
        seeds=project.seeds | personal.seeds,
        readable=tuple(dict.fromkeys(personal.named.readable)),
        programs=tuple(dict.fromkeys(personal.named.programs)),
        env=personal.env,
        stand_ins=project.stand_ins,
        masked=tuple(dict.fromkeys([*project.masked, *personal.masked])),
    )
