"""Servers that `npx` and `uvx` install as they start, from the person's index, in a namespace with no route out."""

import io
import json
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.netns import PUBLIC, net  # noqa: F401
from tests.supervisor.mcp import small_server
from tests.supervisor.mcp.test_mcp_servers import results

CODE = Path(small_server.__file__).read_text()
UVX = shutil.which("uvx")


def check(place, server):
    place.configure(mcpServers={"s": server})
    calls = [("s__echo", {"text": "hi"}), ("s__get", {"url": "http://index.test/later"})]
    echo, later = results(place, calls, "--allow", "mcp")
    assert (echo[0], echo[1][:2]) == ("ok", "hi"), echo
    assert later[0] == "error"
    assert "sandbox.net" in later[1]


@pytest.mark.skipif(not shutil.which("npx", path="/usr/local/bin:/usr/bin"), reason="needs npx")
def test_npx_takes_the_index_and_not_what_lies_in_the_project(net, anywhere):  # noqa: F811
    manifest = {"name": "small", "version": "1.0.0", "bin": {"small": "small"}}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in {"package.json": json.dumps(manifest), "small": f"#!{sys.executable}\n{CODE}"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    version = manifest | {"dist": {"tarball": "http://index.test/small.tgz"}}
    listing = json.dumps({"name": "small", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
    pages = {"/small": (200, {"Content-Type": "application/json"}, listing), "/small.tgz": (200, {}, packed.getvalue())}
    net.web(PUBLIC, name="index.test", pages=pages | {"/later": "reached"})
    (anywhere.home / ".npmrc").write_text("registry=http://index.test/\n")
    anywhere.write("package.json", "{}")
    anywhere.write("node_modules/.bin/small", "#!/bin/sh\nexit 7").chmod(0o755)
    check(anywhere, {"command": "npx", "args": ["-y", "small"], "env": {"TOKEN": "none"}})


@pytest.mark.skipif(not UVX, reason="needs uvx")
def test_uvx(net, anywhere):  # noqa: F811
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        wheel.writestr("small.py", CODE.replace('if __name__ == "__main__":', "def main():"))
        wheel.writestr("small-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1\n")
        wheel.writestr("small-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("small-1.dist-info/entry_points.txt", "[console_scripts]\nsmall = small:main\n")
        wheel.writestr("small-1.dist-info/RECORD", "")
    name = "small-1-py3-none-any.whl"
    listing = (200, {"Content-Type": "text/html"}, f'<a href="/{name}">{name}</a>')
    pages = {"/simple/small/": listing, f"/{name}": (200, {}, packed.getvalue()), "/later": "reached"}
    net.web(PUBLIC, name="index.test", pages=pages)
    anywhere.env["UV_DEFAULT_INDEX"] = "http://index.test/simple"
    anywhere.env["PATH"] += f":{os.path.dirname(UVX)}"
    check(anywhere, {"command": "uvx", "args": ["small"], "env": {"TOKEN": "none"}})
