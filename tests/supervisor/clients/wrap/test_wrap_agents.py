"""Real agents in `moh wrap`, each given only its usual variables, against a scripted model.

MOH_WRAP_AGENTS names the folders that hold them, and pi's Node 22, as PATH would. One that is not there is skipped.
"""

import json
import os
import shutil

import pytest

from tests.netns import PUBLIC, net  # noqa: F401
from tests.supervisor.providers.streams import STREAMS, Said, sse

KEY = "sk-test-Zq81mPw04LxT7vBn52Ks"
COMMAND = "bash work"
# The key is looked for by a pattern that is not itself a part of it.
WORK = (
    "echo changed > kept; echo new > made; cat private; echo square=$((7 * 7)); "
    "echo keys=$({ env; cat /proc/[0-9]*/environ; grep -rah sk-test ~; } 2>/dev/null | grep -ac 'Zq81mP[w]')"
)
ANTHROPIC = ("api.anthropic.com", "ANTHROPIC_API_KEY", "anthropic")
OPENAI = ("api.openai.com", "OPENAI_API_KEY", "openai")
GEMINI = ("generativelanguage.googleapis.com", "GEMINI_API_KEY", "gemini")
AGENTS = {
    "claude": (ANTHROPIC, "--allowedTools=Bash --dangerously-skip-permissions -p", "Bash", {"command": COMMAND}),
    "codex": (OPENAI, "exec -m model", "exec_command", {"cmd": COMMAND}),
    "gemini": (GEMINI, "--yolo --skip-trust -m gemini-2.5-flash -p", "run_shell_command", {"command": COMMAND}),
    "opencode": (ANTHROPIC, "run --pure -m anthropic/claude-sonnet-4-5", "bash", {"command": COMMAND}),
    "pi": (ANTHROPIC, "--offline --provider anthropic --model sonnet --print", "bash", {"command": COMMAND}),
}


def stream(protocol, call):
    if protocol == "gemini":
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "done"}
        return sse([{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}])
    said = Said("", (("call_1", call[0], json.dumps(call[1])),), None) if call else Said("done", (), None)
    return sse(STREAMS[protocol](said))


def serve(net, place, name):  # noqa: F811
    """Returns the service's site, and the words that start the agent."""
    if not (program := shutil.which(name, path=os.environ.get("MOH_WRAP_AGENTS", ""))):
        pytest.skip(f"MOH_WRAP_AGENTS has no {name}")
    (host, variable, protocol), flags, *call = AGENTS[name]

    def reply(request):
        if request.command != "POST":
            return 426, {}, ""  # Codex tries a WebSocket first.
        is_first = f'"{call[0]}"'.encode() in request.body and b"bash work" not in request.body
        return 200, {"Content-Type": "text/event-stream"}, stream(protocol, call if is_first else None)

    paths = ("/v1/messages", "/v1/responses", "/v1beta/models/gemini-2.5-flash:streamGenerateContent")
    site = net.web(PUBLIC, 443, name=host, tls=True, pages=dict.fromkeys(paths, reply))
    place.env |= {variable: KEY, "SSL_CERT_FILE": str(net.certificate)}
    place.env["PATH"] = f"{os.environ['MOH_WRAP_AGENTS']}:{place.env['PATH']}"
    return site, [program, *flags.split(), "go"]


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_runs_a_command_meets_a_deny_and_is_undone(net, anywhere, name):  # noqa: F811
    site, words = serve(net, anywhere, name)
    anywhere.write("work", WORK)
    anywhere.write("kept", "before\n"), anywhere.write("private", "confidential\n")
    done = anywhere.moh("wrap", "--deny=read:private", "--", *words)
    assert done.returncode == 0, done.stderr

    asked = [request for request in site.requests if b"square=49" in request.body]
    assert asked, done
    assert KEY in str(asked[0].headers)
    assert b"keys=0" in asked[0].body and b"private: Permission denied" in asked[0].body
    assert b"confidential" not in asked[0].body
    assert "denied by read:private" in done.stderr
    assert anywhere.host("cat kept made") == "changed\nnew\n"
    assert anywhere.moh("undo").returncode == 0
    assert anywhere.host("ls; cat kept") == "kept\nprivate\nwork\nbefore\n"
