"""Real clients trust the edge with no set-up, and still trust what they did. One that is not installed is skipped."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from base64 import b64encode
from hashlib import sha256, sha512
from pathlib import Path

import pytest

from tests.supervisor.secrets.hosts import Hosts, guarded

_URLS = '("https://api.test/", "https://open.test/")'
_PYTHON = f"""import os, httpx, urllib.request
from pip._vendor import requests
headers = {{"Authorization": "Bearer " + os.environ["TOKEN"]}}
for url in {_URLS}:
    plain = urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode()
    print(*{{plain, httpx.get(url, headers=headers).text, requests.get(url, headers=headers).text}}, end="")"""
_NODE = f"""for (const url of [{_URLS[1:-1]}])
  process.stdout.write(await (await fetch(url, {{headers: {{authorization: process.env.TOKEN}}}})).text())"""
_GO = f"""package main
import ("io"; "net/http"; "os")
func main() {{ for _, url := range []string{{{_URLS[1:-1]}}} {{
  request, _ := http.NewRequest("GET", url, nil); request.SetBasicAuth("me", os.Getenv("TOKEN"))
  reply, err := http.DefaultClient.Do(request); if err != nil {{ panic(err) }}; io.Copy(os.Stdout, reply.Body) }} }}"""
_JAVA = f"""import java.net.URI; import java.net.http.*;
class Get {{ public static void main(String[] none) throws Exception {{ for (String url : java.util.List.of{_URLS}) {{
  var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", System.getenv("TOKEN")).build();
  System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body()); }} }} }}"""
PROGRAMS = {
    "curl": ("get.sh", 'curl -sS -u "me:$TOKEN" https://api.test/ https://open.test/', "sh"),
    "wget": ("get.sh", 'wget -nv -O- --user me --password "$TOKEN" https://api.test/ https://open.test/', "sh"),
    "python3": ("get.py", _PYTHON, sys.executable),
    "node": ("get.mjs", _NODE, "node"),
    "go": ("get.go", _GO, "go run"),
    "java": ("Get.java", _JAVA, "java"),
}


@pytest.fixture
def hosts(net, anywhere):
    anywhere.env["PATH"] += f":{Path(sys.executable).parent}"
    return Hosts(net, anywhere)


def need(place, program):
    if not shutil.which(program, path=place.env["PATH"]):
        pytest.skip(f"{program} is not installed")


def run(place, hosts, command):
    done = place.exec(command, "--secret=TOKEN=api.test", timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    hosts.assert_nothing_holds_the_value(done.stdout, done.stderr)
    return done.stdout


def archive(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_fetches_with_a_secret_and_without(hosts, anywhere, program):
    need(anywhere, program)
    name, source, runner = PROGRAMS[program]
    hosts.serve(
        {"/": lambda got: guarded("in")(got) if got.headers["Host"] == "api.test" else "open"}, "api.test", "open.test"
    )
    assert run(anywhere, hosts, f"{runner} {anywhere.write(name, source)}") == "inopen"


@pytest.mark.parametrize("installer", ["pip install --disable-pip-version-check", "uv pip install"])
@pytest.mark.slow
def test_a_python_package_is_installed(hosts, anywhere, installer):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        wheel.writestr("inner.py", "print('private')")
        wheel.writestr("inner-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: inner\nVersion: 1\n")
        wheel.writestr("inner-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("inner-1.dist-info/RECORD", "")
    file = "/inner-1-py3-none-any.whl"
    pages = {"/simple/inner/": f'<a href="{file}">{file[1:]}</a>', file: (200, {}, packed.getvalue())}
    hosts.serve({path: guarded(page) for path, page in pages.items()}, "api.test")
    install = f"{sys.executable} -m {installer} -q --target lib --index-url https://me:$TOKEN@api.test/simple inner"
    assert run(anywhere, hosts, f"{install} && python3 lib/inner.py") == "private\n"


def test_an_npm_package_is_installed(hosts, anywhere):
    about = {"name": "inner", "version": "1.0.0"}
    packed = archive({"package/package.json": json.dumps(about), "package/index.js": "console.log('private')"})
    dist = {
        "tarball": "https://api.test/inner.tgz",
        "integrity": f"sha512-{b64encode(sha512(packed).digest()).decode()}",
    }
    listing = {"name": "inner", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about | {"dist": dist}}}
    hosts.serve({"/inner": guarded(json.dumps(listing)), "/inner.tgz": guarded((200, {}, packed))}, "api.test")
    anywhere.write("package.json", "{}")
    anywhere.write(".npmrc", "registry=https://api.test/\n//api.test/:_authToken=${TOKEN}\n")
    assert run(anywhere, hosts, "npm install --silent inner && node -r inner -e 0") == "private\n"


def test_a_crate_is_fetched(hosts, anywhere):
    rustup = shutil.which("rustup") and subprocess.run(["rustup", "which", "cargo"], capture_output=True, text=True)
    anywhere.env["PATH"] += f":{os.path.dirname(rustup.stdout.strip()) if rustup else ''}"
    need(anywhere, "cargo")
    packed = archive(
        {"inner-1.0.0/Cargo.toml": '[package]\nname="inner"\nversion="1.0.0"', "inner-1.0.0/src/lib.rs": ""}
    )
    entry = {"name": "inner", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(packed).hexdigest()}
    pages = {
        "/config.json": json.dumps({"dl": "https://api.test/dl", "auth-required": True}),
        "/in/ne/inner": json.dumps(entry),
        "/dl/inner/1.0.0/download": (200, {}, packed),
    }
    site = hosts.serve({path: guarded(page) for path, page in pages.items()}, "api.test")
    anywhere.write("src/lib.rs", "")
    anywhere.write("Cargo.toml", '[package]\nname="app"\n[dependencies]\ninner={version="1", registry="own"}')
    anywhere.write(
        ".cargo/config.toml", '[registries.own]\nindex="sparse+https://api.test/"\ncredential-provider="cargo:token"'
    )
    run(anywhere, hosts, "CARGO_REGISTRIES_OWN_TOKEN=$TOKEN cargo fetch")
    assert site.paths[-1] == "/dl/inner/1.0.0/download"


def test_git_fetches(hosts, anywhere):
    anywhere.host(
        f"git init -q {anywhere.outside}/far; git -C {anywhere.outside}/far commit -q --allow-empty -m private"
    )

    def backend(request):
        path, _, query = request.path.partition("?")
        env = {"GIT_PROJECT_ROOT": str(anywhere.outside), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path}
        env |= {
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get_content_type(),
        }
        user = anywhere.machine.user
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True, user=user, cwd="/"
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body

    hosts.serve({"/far/info/refs": guarded(backend), "/far/git-upload-pack": guarded(backend)}, "api.test")
    fetch = "git fetch -q https://me:$TOKEN@api.test/far main && git log --format=%s FETCH_HEAD"
    assert run(anywhere, hosts, fetch) == "private\n"
