"""The client scenarios of @modelcontextprotocol/conformance 0.2.0-alpha.12, in a namespace with no route out.

Opt-in: MOH_MCP_CONFORMANCE is a PATH that has `conformance`, and `node` 24. Left out are those for OAuth and skills,
and the two whose servers ask the person a question (elicitation): `elicitation-sep1034-client-defaults` and
`sep-2322-client-request-state`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.netns import net  # noqa: F401

PATH = os.environ.get("MOH_MCP_CONFORMANCE")
pytestmark = [pytest.mark.skipif(not PATH, reason="set MOH_MCP_CONFORMANCE"), pytest.mark.usefixtures("net")]
SCENARIOS = {
    "2025-11-25": "initialize tools_call sse-retry json-schema-2020-12-preservation",
    "2026-07-28": "tools_call request-metadata http-standard-headers http-custom-headers http-invalid-tool-headers "
    "json-schema-ref-no-deref json-schema-2020-12-preservation",
}


@pytest.mark.parametrize(
    ("revision", "scenario"), [(revision, name) for revision, names in SCENARIOS.items() for name in names.split()]
)
def test_scenario(scratch, revision, scenario):
    client = f"{sys.executable} -m tests.supervisor.mcp.conformance_client {scratch}"
    command = ["conformance", "client", "--command", client, "--scenario", scenario, "--spec-version", revision]
    env, root = {"PATH": f"{PATH}:/usr/bin:/bin"}, Path(__file__).parents[3]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
