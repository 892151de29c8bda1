"""The values of one conversation's secrets. They leave the supervisor only through the edge."""

from msgspec import Struct

from moh.policy.secrets import Audience, placeholder


class Secret(Struct, frozen=True):
    name: str  # For people: a variable's name, or where the credential was found. It holds no part of the value.
    value: str
    audience: Audience
    in_path: bool = False  # It is a part of an index's address, so the first placeholder in a path is replaced too.
    authorities: tuple[str, ...] = ()  # Files of certificates that the person's settings trust for its hosts.

    @property
    def placeholder(self) -> str:
        return placeholder(self.name)

    def __repr__(self) -> str:
        return f"Secret({self.name!r})"


class Vault:
    def __init__(self) -> None:
        self.secrets: list[Secret] = []
        self.authorities: list[str] = []  # Files of certificates that the person's tools trust, for any host.

    def keep(self, secret: Secret) -> str:
        """Returns the placeholder. Secrets may share a name, and then each request gets the first that it may have."""
        self.secrets.append(secret)
        return secret.placeholder

    def meant_for(self, host: str, port: int | None) -> list[Secret]:
        return [secret for secret in self.secrets if any(site.covers(host, port) for site in secret.audience.sites)]
