"""Real package managers use the person's private index, through the edge, and never hold its token."""

import hashlib
import io
import json
import zipfile
from urllib.parse import quote

import pytest

from tests.netns import net  # noqa: F401
from tests.supervisor.sandbox.home.test_installations import archive, needs
from tests.supervisor.sandbox.test_toolchains import put
from tests.supervisor.secrets.hosts import VALUE, Hosts, guarded

WHEEL = "inner-1-py3-none-any.whl"
PIP = "/usr/bin/python3 -m pip download --disable-pip-version-check inner"
IN_PATH = "k3y0123456789abcdefgh"


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as files:
        files.writestr("inner-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: inner\nVersion: 1\n")
        files.writestr("inner-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return data.getvalue()


def with_own_authority(net, place):  # noqa: F811
    """Only the tool's own settings are to name the authority."""
    hosts = Hosts(net, place)
    del place.env["TOKEN"]
    return hosts, place.env.pop("SSL_CERT_FILE")


@pytest.mark.parametrize("where", ["address", "path"])
@pytest.mark.slow
def test_pip_uses_the_private_index(net, anywhere, where):  # noqa: F811
    hosts, authority = with_own_authority(net, anywhere)
    pages = {"/simple/inner/": f'<a href="../../{WHEEL}">{WHEEL}</a>', f"/{WHEEL}": wheel()}
    if where == "path":
        hosts.serve({f"/{IN_PATH}{path}": page for path, page in pages.items()}, "index.test")
        index, value = f"https://index.test/{IN_PATH}/simple", IN_PATH
    else:
        hosts.serve({path: guarded(page) for path, page in pages.items()}, "index.test")
        index, value = f"https://me:{quote(VALUE, safe='')}@index.test/simple", VALUE
    put(anywhere.home / ".config/pip/pip.conf", f"[global]\nindex-url = {index}\ncert = {authority}\n")
    done = anywhere.exec(f"{PIP}; env; cat ~/.config/pip/pip.conf {anywhere.home}/.config/pip/pip.conf")
    assert (anywhere.project / WHEEL).exists(), done.stderr
    hosts.assert_nothing_holds_the_value(done.stdout, done.stderr, value=value)


def test_npm_installs_from_the_private_registry_and_cannot_publish(net, place):  # noqa: F811
    needs(place, "npm")
    hosts, authority = with_own_authority(net, place)
    package = archive("package", {"package.json": '{"name": "inner", "version": "1.0.0"}'})
    dist = {"tarball": "https://npm.test/inner.tgz", "shasum": hashlib.sha1(package).hexdigest()}
    listing = {"name": "inner", "versions": {"1.0.0": {"name": "inner", "version": "1.0.0", "dist": dist}}}
    pages = {"/inner": json.dumps(listing), "/inner.tgz": package, "/app": "{}"}
    hosts.serve({path: guarded(page) for path, page in pages.items()}, "npm.test")
    put(place.home / ".npmrc", f"registry=https://npm.test/\ncafile={authority}\n//npm.test/:_authToken=${{NPM_TOKEN}}")
    place.env["NPM_TOKEN"] = VALUE
    place.write("package.json", '{"name": "app", "version": "1.0.0"}')
    done = place.exec("env; npm install --no-audit inner@1.0.0 && ! npm publish")
    assert done.returncode == 0, done.stderr
    hosts.assert_nothing_holds_the_value(done.stdout, done.stderr)
