"""Making the programs in a jail trust the edge, beside all that they trusted before."""

import os
import warnings
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moh.policy.secrets import Site
from moh.supervisor import certificates
from moh.supervisor.secrets.authority import Authority
from moh.supervisor.secrets.edge import Edge
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.folders import private_folder
from moh.worker.protocol.plan import Plan

# Each replaces its programs' own store. Node's adds to it.
_BUNDLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
    *("NIX_SSL_CERT_FILE", "AWS_CA_BUNDLE", "DENO_CERT"),
)
_NODE, _JAVA = "NODE_EXTRA_CA_CERTS", "JAVA_TOOL_OPTIONS"


class TrustedEdge(Struct, frozen=True):
    edge: Edge
    sites: tuple[Site, ...]
    env: dict[str, str]
    stand_ins: dict[str, bytes]

    def added_to(self, plan: Plan) -> Plan:
        env = plan.env | self.env
        if _JAVA in plan.env and _JAVA in self.env:
            env[_JAVA] = f"{plan.env[_JAVA]} {self.env[_JAVA]}"
        return replace(plan, edge_sites=self.sites, env=env, stand_ins=plan.stand_ins | self.stand_ins)


def open_edge(vault: Vault, cache: str, java: str | None) -> TrustedEdge:
    """The files that programs read are stand-ins, so the authority is on no disk, and nothing outside trusts it."""
    sites = tuple(dict.fromkeys(site for secret in vault.secrets for site in secret.audience.sites))
    authority = Authority({site.host for site in sites})
    named = certificates.read_all(os.environ.get(name, "") for name in (*_BUNDLES, _NODE))
    found = certificates.read_all([*vault.authorities, *(path for each in vault.secrets for path in each.authorities)])
    added = (named + found).encode() + authority.pem

    system = os.path.realpath(certificates.system_bundle())
    for_node, bundle = _empty_file(cache, "added.pem"), certificates.read_all([system]).encode() + added
    # In the system's own place, it also serves the programs that heed no variable.
    for_most = system if system.startswith("/etc/") else _empty_file(cache, "bundle.pem")
    stand_ins = {for_node: added, for_most: bundle}
    env = dict.fromkeys(_BUNDLES, for_most) | {_NODE: for_node}
    if java:
        cacerts = Path(os.path.realpath(java)).parents[1] / "lib/security/cacerts"
        for_java = _empty_file(cache, "java.p12")
        with warnings.catch_warnings(action="ignore"):  # About the serial numbers of some old authorities.
            stand_ins[for_java] = authority.java_store(cacerts.read_bytes() if cacerts.is_file() else b"", bundle)
        env[_JAVA] = f'"-Djavax.net.ssl.trustStore={for_java}"'
    return TrustedEdge(Edge(vault, authority, named), sites, env, stand_ins)


def _empty_file(cache: str, name: str) -> str:
    """A stand-in needs a file to stand in for."""
    private_folder(folder := f"{cache}/certificates")
    Path(folder, name).touch()
    return f"{folder}/{name}"
