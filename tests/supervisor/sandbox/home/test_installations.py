"""What the person installed is found under `~`, cannot be changed, and brings nothing else along."""

import base64
import hashlib
import io
import json
import os
import shutil
import sqlite3
import tarfile
import zipfile

import pytest

from tests.netns import PUBLIC, net  # noqa: F401
from tests.supervisor.sandbox.test_toolchains import put
from tests.worker.shell import expect


def hashed(path):
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(path)).digest()).decode()[:8]


def needs(place, program):
    if found := shutil.which(program):
        place.env["PATH"] = f"{os.path.dirname(found)}:{place.env['PATH']}"
    # rustup's programs work only with the home that they were installed for.
    if not found or not place.host(f"command -v {program} || true") or os.path.realpath(found).endswith("/rustup"):
        pytest.skip(f"{program} is not installed for this user")


def archive(folder, files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def test_installations_are_found_and_their_neighbours_are_not(anywhere):
    home, own, other = anywhere.home, hashed(anywhere.project), hashed(anywhere.outside)
    found = [
        f".cache/pypoetry/virtualenvs/app-{own}-py3.11/lib/a",
        f".local/share/virtualenvs/project-{hashed(anywhere.project / 'Pipfile')}/lib/a",
        f".local/share/hatch/env/virtual/app/{own}/test/lib/a",
        *(".conda/envs/app/lib/a", ".local/share/uv/tools/ruff/lib/a", ".local/share/pipx/venvs/black/lib/a"),
        *(".cache/ms-playwright/chromium_headless_shell-1200/chrome", ".cache/puppeteer/chrome/linux-140/chrome"),
        *(".cache/Cypress/15.0.0/Cypress", ".cache/node/corepack/v1/pnpm/10.0.0/a", ".cache/node-gyp/22.0.0/node.h"),
        *(".cargo/registry/cache/index/a-1.crate", "go/pkg/mod/cache/download/a.test/!b/@v/v1.0.0.zip"),
    ]
    canaries = [
        f".cache/pypoetry/virtualenvs/app-{other}-py3.11/lib/a",
        f".cache/pypoetry/virtualenvs/app-{own}-py3.11/pip.conf",
        f".local/share/virtualenvs/project-{other}/lib/a",
        f".local/share/hatch/env/virtual/app/{other}/test/lib/a",
        *(".conda/envs/other/lib/a", ".conda/envs/app/conda-meta/state", ".cache/pypoetry/cache/a"),
        *(".local/share/pipx/venvs/black/pipx_metadata.json", ".local/share/pipx/logs/a", ".ssh/@v/id.zip"),
        *(".cache/ms-playwright/mcp-chrome-1a2b/Cookies", ".cache/puppeteer/profile/Cookies", ".cache/other/a"),
        *("go/pkg/mod/cache/vcs/a/config", "go/src/work/a.go", ".m2/settings-security.xml", ".gradle/caches/8/a"),
    ]
    for name in (*found, *canaries, ".m2/repository/a.jar", ".gradle/caches/modules-2/a.jar"):
        put(home / name, "text")
    anywhere.write("environment.yml", "name: app\nname: ../../.ssh\nname: ..\nname: *\n")
    anywhere.write("go.sum", "a.test/B v1.0.0 h1:\n../../../../../.ssh v1\n")
    for mark in ("Cargo.toml", "go.mod"):
        anywhere.write(f"part/{mark}", "")
    (anywhere.project / ".venv").symlink_to(home / ".ssh")
    (anywhere.project / "neighbour").symlink_to(anywhere.outside)
    expect(
        anywhere,
        works=[
            *(f"cat ~/{name}" for name in found),
            "mkdir ~/.cache/ms-playwright/firefox-1 ~/.cargo/registry/cache/index/new ~/.local/share/uv/tools/new",
            "cat $GRADLE_RO_DEP_CACHE/modules-2/a.jar",
        ],
        fails=[
            *(f"cat ~/{name} || cat {home}/{name}" for name in canaries),
            *(f"echo >>~/{name} || chmod 600 ~/{name}" for name in found),
            f"touch {home}/.m2/repository/a.jar",
        ],
    )


def test_browsers_are_found_where_the_person_moved_them_until_they_are_removed(place):
    put(place.outside / "chromium-1/chrome")
    place.env["PLAYWRIGHT_BROWSERS_PATH"] = str(place.outside)
    listing = "ls ${PLAYWRIGHT_BROWSERS_PATH:-~/.cache/ms-playwright}"
    assert place.exec(f"{listing}/*/").stdout == "chrome\n"
    shutil.rmtree(place.outside / "chromium-1")
    assert place.exec(listing).stdout == ""


def test_pre_commit_gets_the_environments_of_this_projects_hooks(anywhere):
    store = anywhere.home / ".cache/pre-commit"
    for name in ("own/hook", "own/.git/config", "other/hook"):
        put(store / name)
    with sqlite3.connect(store / "db.db") as database:
        database.execute("CREATE TABLE repos (repo, ref, path)")
        rows = [(f"https://hooks.test/{name}", "v1", str(store / name)) for name in ("own", "other")]
        database.executemany("INSERT INTO repos VALUES (?, ?, ?)", rows)
    anywhere.write(".pre-commit-config.yaml", "repos:\n- repo: https://hooks.test/own\n")
    expect(
        anywhere,
        works=[f"cat {store}/own/hook", f"grep {store}/own ~/.cache/pre-commit/db.db"],
        fails=[f"cat {store}/other/hook", f"cat {store}/own/.git/config", "grep other ~/.cache/pre-commit/db.db"],
    )


@pytest.mark.parametrize("first", ["outside", "inside"])
def test_pnpm_adds_on_one_side_to_what_it_installed_on_the_other(net, anywhere, first):  # noqa: F811
    needs(anywhere, "pnpm")
    pages = {}
    for name in "abc":
        pages[f"/{name}.tgz"] = archive("package", {"package.json": json.dumps({"name": name, "version": "1.0.0"})})
        dist = {"tarball": f"http://npm.test/{name}.tgz", "shasum": hashlib.sha1(pages[f"/{name}.tgz"]).hexdigest()}
        versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
        pages[f"/{name}"] = json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    net.web(PUBLIC, name="npm.test", pages=pages)
    put(anywhere.home / ".npmrc", "registry=http://npm.test/\nupdate-notifier=false\n")
    anywhere.write("package.json", "{}")
    store = anywhere.home / ".local/share/pnpm/store"
    for name, is_inside in zip("abc", [first == "inside", first != "inside", first == "inside"], strict=True):
        if is_inside:
            before = sorted(store.rglob("*"))
            done = anywhere.exec(f"pnpm add {name}")
            assert done.returncode == 0 and sorted(store.rglob("*")) == before, done.stdout + done.stderr
        else:
            anywhere.host(f"pnpm add {name} >&2")
    assert anywhere.host("ls node_modules; ls -A").split() == [
        *"abc",
        ".git",
        "node_modules",
        "package.json",
        "pnpm-lock.yaml",
    ]
    assert "pnpmfile" not in (anywhere.project / "pnpm-lock.yaml").read_text()


def test_cargo_builds_offline_with_what_was_downloaded_outside(net, anywhere):  # noqa: F811
    needs(anywhere, "cargo")
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    crate = archive("some-1.0.0", {"Cargo.toml": manifest.format("some"), "src/lib.rs": ""})
    entry = {"name": "some", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    pages = {
        "/config.json": '{"dl": "http://crates.test/dl"}',
        "/so/me/some": (200, {"ETag": "1"}, json.dumps(entry)),
        "/dl/some/1.0.0/download": crate,
    }
    net.web(PUBLIC, name="crates.test", pages=pages)
    put(anywhere.home / ".cargo/config.toml", '[registries.corp]\nindex = "sparse+http://crates.test/"\n')
    anywhere.write("Cargo.toml", manifest.format("app") + '[dependencies]\nsome = {version = "1", registry = "corp"}\n')
    anywhere.write("src/lib.rs", "")
    anywhere.host("cargo fetch")
    expect(anywhere, works=["cargo check --offline", "cargo update"])


def test_go_builds_offline_with_what_was_downloaded_outside(anywhere):
    needs(anywhere, "go")
    versions = anywhere.outside / "corp.test/!some/@v"
    put(versions / "v1.0.0.mod", "module corp.test/Some\n")
    put(versions / "v1.0.0.info", '{"Version": "v1.0.0"}')
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as module:
        module.writestr("corp.test/Some@v1.0.0/some.go", "package some\n")
    anywhere.write("go.mod", "module app\ngo 1.19\nrequire corp.test/Some v1.0.0\n")
    anywhere.write("app.go", 'package app\nimport _ "corp.test/Some"\n')
    anywhere.host(
        f"go env -w GOPROXY=off GOFLAGS=-modcacherw; GOSUMDB=off GOPROXY=file://{anywhere.outside} go mod tidy"
    )
    expect(anywhere, works=["go build ./...", "go env GOPROXY | grep off"])


def test_maven_builds_offline_with_what_was_downloaded_outside(anywhere):
    needs(anywhere, "mvn")
    names = "<groupId>corp</groupId><artifactId>parent</artifactId><version>1</version>"
    project = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    put(anywhere.home / ".m2/repository/corp/parent/1/parent-1.pom", project.format(names))
    mirror = "<mirror><id>corp</id><mirrorOf>*</mirrorOf><url>https://corp.test/</url></mirror>"
    put(anywhere.home / ".m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    anywhere.write("pom.xml", project.format(f"<parent>{names}</parent><artifactId>app</artifactId>"))
    anywhere.env["MAVEN_OPTS"] = "-XX:TieredStopAtLevel=1"
    done = anywhere.exec("mvn -o -q validate")
    assert done.returncode == 0, done.stdout + done.stderr
