"""Settings files that are not UTF-8."""

from pathlib import Path

import pytest

XML = '<?xml version="1.0" encoding="{}"?><settings><profiles><profile><id>José</id></profile></profiles></settings>'


def inside(place, name, data):
    (path := Path(place.env["HOME"], name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    done = place.exec(f"od -An -v -tx1 ~/{name}")
    assert done.returncode == 0, done.stderr
    return bytes.fromhex(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("name", "data", "kept"),
    [
        (".npmrc", b"init-author-name=Jos\xe9\n", b"=Jos\xe9\n"),
        (".npmrc", "init-author-name=José\r\n".encode("utf-16"), "init-author-name=José\n".encode()),
        (".gradle/gradle.properties", b"author=Jos\xe9\n", b"=Jos\xe9\n"),
        (".config/pip/pip.conf", b"[global]\nname = Jos\xe9\n", b"= Jos\xe9\n"),
        (".config/uv/uv.toml", b"# Jos\xe9\noffline = true\n", b"true"),
        (".m2/settings.xml", XML.format("ISO-8859-1").encode("latin-1"), "José".encode()),
    ],
)
def test_the_text_is_kept(place, name, data, kept):
    copy, told = inside(place, name, data)
    assert kept in copy and "UTF-8" not in told


@pytest.mark.parametrize(
    ("name", "data"),
    [
        (".npmrc", b"//corp.test/:_authToken=canary\xe9canary\n"),
        (".npmrc", b"cafile=/jos\xe9.pem\n"),
        (".config/uv/uv.toml", b'name = "Jos\xe9"\n'),
        (".m2/settings.xml", XML.format("unheard-of").encode("latin-1")),
    ],
)
def test_or_the_cause_is_named(place, name, data):
    copy, told = inside(place, name, data)
    assert b"moh could not read" in copy and b"canary" not in copy and "Save it as UTF-8" in told


def test_a_carriage_return_ends_a_line_as_it_does_for_pip(place):
    copy, _ = inside(place, ".config/pip/pip.conf", b"[global]\rindex-url = https://corp.test/\r")
    assert copy == b"[global]\nindex-url = https://corp.test/\n"


def test_a_path_in_gits_settings_that_is_not_utf8_is_named(place):
    (place.home / ".gitconfig").write_bytes(b"[core]\nhooksPath = jos\xe9\n")
    done = place.exec("true")
    assert done.returncode == 1 and "project/jos\ufffd is not UTF-8" in done.stderr


@pytest.mark.parametrize(
    ("name", "source", "data"),
    [
        (".npmrc", ".npmrc", "a=José\n".encode()),
        (".gitconfig", ".gitconfig", '[user]\n\tname = "José"\n'.encode()),
        (".gitignore", ".config/git/ignore", "José\n".encode() + b"Jos\xe9\n"),
    ],
)
def test_the_locale_changes_no_copy(place, name, source, data):
    (path := place.home / source).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    done = place.exec(f"od -An -v -tx1 ~/{name}", env=place.env | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert bytes.fromhex(done.stdout).endswith(data), done.stderr
