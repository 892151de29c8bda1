"""A company's private indexes. Each has the packages dep1 to dep4, which give their own names."""

import io
import json
import tarfile
import zipfile
from functools import cache
from hashlib import sha1, sha256
from pathlib import Path

from tests.netns import PUBLIC_2
from tests.supervisor.sandbox.home.test_installations import archive
from tests.supervisor.secrets.hosts import Hosts, guarded

NAMES = ("dep1", "dep2", "dep3", "dep4")
_JSON = {"Content-Type": "application/json"}
_MAVEN = Path("/usr/share/maven-repo")
_TRUST = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO")


def _zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as packed:
        for name, text in files.items():
            (entry := zipfile.ZipInfo(name)).external_attr = 0o100755 << 16
            packed.writestr(entry, text)
    return data.getvalue()


def _python():
    for name in NAMES:
        info, file = f"{name}-1.dist-info", f"{name}-1-py3-none-any.whl"
        files = {
            f"{name}.py": f"print('{name}')",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        wheel = _zipped(files | {f"{info}/RECORD": "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD"))})
        yield f"/simple/{name}/", f'<a href="/{file}#sha256={sha256(wheel).hexdigest()}">{file}</a>'
        yield f"/{file}", (200, {"Content-Type": "application/zip"}, wheel)


def _conda():
    listed = {}
    for name in NAMES:
        about = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": [], "noarch": "generic"}
        files = {"info/index.json": json.dumps(about), "info/files": f"share/{name}\n", f"share/{name}": f"{name}\n"}
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:bz2") as tar:
            for path, text in files.items():
                (entry := tarfile.TarInfo(path)).size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        file, packed = f"{name}-1-0.tar.bz2", data.getvalue()
        listed[file] = about | {"sha256": sha256(packed).hexdigest(), "size": len(packed)}
        yield f"/conda/noarch/{file}", packed
    yield "/conda/noarch/repodata.json", json.dumps({"info": {"subdir": "noarch"}, "packages": listed})


def _npm():
    for name in NAMES:
        about = {"name": name, "version": "1.0.0"}
        packed = archive("package", {"package.json": json.dumps(about), "index.js": f"console.log('{name}')"})
        path = f"/{name}/-/{name}-1.0.0.tgz"
        version = about | {"dist": {"tarball": f"https://index.test{path}", "shasum": sha1(packed).hexdigest()}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        yield f"/{name}", (200, _JSON, json.dumps(listing | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}}))
        yield path, packed


def _cargo():
    yield "/config.json", json.dumps({"dl": "https://index.test/crates", "auth-required": True})
    for name in NAMES:
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
        crate = archive(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": f'pub const NAME: &str = "{name}";'})
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate).hexdigest()}
        yield f"/{name[:2]}/{name[2:]}/{name}", (200, {"ETag": "1"}, json.dumps(entry))
        yield f"/crates/{name}/1.0.0/download", crate


def _go():
    for name in NAMES:
        module, source = f"corp.test/{name}", f'package {name}\nimport "fmt"\nfunc init() {{ fmt.Println("{name}") }}\n'
        yield f"/{module}/@v/list", "v1.0.0\n"
        yield f"/{module}/@v/v1.0.0.info", '{"Version": "v1.0.0"}'
        yield f"/{module}/@v/v1.0.0.mod", f"module {module}\n"
        yield f"/{module}/@v/v1.0.0.zip", _zipped({f"{module}@v1.0.0/a.go": source})


class _Mirror(dict):
    """Debian's Maven repository, and a browser for Playwright to download: a script that starts Debian's."""

    def __bool__(self):
        return True

    def get(self, path, missing):
        if path.endswith(".zip"):
            start = '#!/bin/sh\nexec chromium "$@"\n'
            places = ("chrome-linux/headless_shell", "chrome-headless-shell-linux64/chrome-headless-shell")
            return _zipped(dict.fromkeys((*places, "ffmpeg-linux"), start))
        file = _MAVEN / path.lstrip("/")
        return file.read_bytes() if file.is_file() else missing


@cache
def _packages():
    """Made once, since archives hold the time and lock files their hashes."""
    return {path: page for kind in (_python, _conda, _npm, _cargo, _go) for path, page in kind()}


def serve(net, place):
    """index.test demands $TOKEN, and mirror.test is open. Returns the variables that trust them."""
    hosts = Hosts(net, place)
    del place.env["TOKEN"]
    pages = {path: guarded(page) for path, page in _packages().items()}
    hosts.serve(pages, "index.test")
    net.web(PUBLIC_2, name="mirror.test", pages=_Mirror())
    return dict.fromkeys(_TRUST, place.env["SSL_CERT_FILE"])
