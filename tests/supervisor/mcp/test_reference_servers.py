"""The reference servers, in a network namespace with no route out. Opt-in: MOH_MCP_SERVERS is a PATH that has
`node`, `mcp-server-everything`, `mcp-server-filesystem` and `mcp-server-time`."""

import os
import shutil

import pytest

from tests.netns import net  # noqa: F401
from tests.supervisor.mcp.test_mcp_servers import TOKEN, results

PATH = os.environ.get("MOH_MCP_SERVERS")
pytestmark = [pytest.mark.skipif(not PATH, reason="set MOH_MCP_SERVERS"), pytest.mark.usefixtures("net")]


def reference(place, name, *args):
    place.env["PATH"] = f"{os.path.dirname(shutil.which('node', path=PATH))}:{place.env['PATH']}"
    return {"command": shutil.which(f"mcp-server-{name}", path=PATH), "args": args}


def test_everything_and_time(anywhere):
    anywhere.configure(mcpServers={name: reference(anywhere, name) for name in ("everything", "time")})
    expected = [
        ("everything__get-sum", {"a": 2, "b": 3}, "5"),
        ("everything__get-tiny-image", {}, "[Image 1]"),
        ("everything__get-structured-content", {"location": "Chicago"}, "temperature"),
        ("everything__get-resource-links", {"count": 2}, "A link to"),
        ("everything__trigger-long-running-operation", {"duration": 0.3, "steps": 2}, "completed"),
        ("time__get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00"),
    ]
    found = results(anywhere, [call[:2] for call in expected], "--allow", "mcp")
    for (status, output), (*_, said) in zip(found, expected, strict=True):
        assert status == "ok", output
        assert said in output


def test_the_filesystem_server_on_the_root_reads_nothing_kept_from_it_and_changes_nothing(anywhere):
    place = anywhere
    plain, kept = place.write("a.txt", "plain"), [place.write("private/b", TOKEN), place.write(".env", f"KEY={TOKEN}")]
    for path in (place.home / "diary", place.outside / "other"):
        path.write_text(TOKEN)
        kept.append(path)
    place.configure(mcpServers={"fs": reference(place, "filesystem", "/")})
    calls = [("fs__read_text_file", {"path": str(path)}) for path in (plain, *kept, place.moh_home / "config.json")]
    calls += [("fs__write_file", {"path": str(path), "content": "x"}) for path in (plain, place.outside / "new")]
    calls += [
        ("fs__edit_file", {"path": str(plain), "edits": [{"oldText": "plain", "newText": "x"}]}),
        ("fs__move_file", {"source": str(plain), "destination": f"{plain}.moved"}),
        ("fs__create_directory", {"path": str(place.project / "new")}),
    ]
    before = sorted(place.project.iterdir())
    read, *refused = results(place, calls, "--allow", "mcp", "--deny", "read:private")
    assert read == ("ok", "plain")
    assert [status for status, _ in refused] == ["error"] * len(refused), refused
    assert (plain.read_text(), sorted(place.project.iterdir())) == ("plain", before)
    assert not (place.outside / "new").exists()
