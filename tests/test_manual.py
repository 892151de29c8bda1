"""The manual is true: its examples run, and it names everything that can be typed."""

import argparse
import re
import subprocess
from pathlib import Path

import pytest

from moh.supervisor.arguments import parser
from moh.supervisor.clients.interface import pages, slash
from tests.support import MOH

DOCS = Path(__file__).parents[1] / "docs"
PAGES = sorted(path.stem for path in DOCS.glob("*.md"))
BLOCK = re.compile(r"^```(console|json)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(console):
    """Each `$ command`, with the lines that its output must contain."""
    before, *parts = re.split(r"^\$ ", console.replace("\\\n", ""), flags=re.MULTILINE)
    assert not before.strip(), f"a console block must start with `$ `: {console}"
    for part in parts:
        command, *expected = part.splitlines()
        yield command, [line for line in expected if line.strip()]


def squeezed(text):
    return " ".join(text.split())


def output(place, command):
    env = place.env | {"PATH": f"{Path(MOH).parent}:{place.env['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", command], cwd=place.project, env=env, text=True, timeout=60,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    assert "Traceback" not in done.stdout
    return done.returncode, done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(pages.text(page))])
def test_examples_run(place, page):
    folders = {"moh.json": place.project, "config.json": place.moh_home}
    for kind, text in BLOCK.findall(pages.text(page)):
        if kind == "console":
            for command, expected in examples(text):
                code, printed = output(place, command)
                assert expected or code == 0, f"{command}\n{printed}"
                for line in expected:
                    assert squeezed(line) in squeezed(printed), f"{command}\n{printed}"
        elif named := re.match(r"# (moh\.json|config\.json)\b", text):
            (folders[named[1]] / named[1]).write_text(text)
            code, printed = output(place, "moh rules")
            assert code == 0, f"{text}\n{printed}"


def parsers():
    top = parser()
    (commands,) = (action for action in top._actions if isinstance(action, argparse._SubParsersAction))
    return {"moh": top, **commands.choices}


def flags(command):
    return {flag for action in command._actions for flag in action.option_strings if flag.startswith("--")}


def test_the_keys_page_names_every_command_and_flag_and_no_others():
    text = pages.text("keys")
    assert set(re.findall(r"^\| `moh (\w+)", text, re.MULTILINE)) == set(parsers()) - {"moh"}
    assert set(re.findall(r"`(--[\w-]+)", text)) == set().union(*map(flags, parsers().values()))
    assert set(re.findall(r"^\| `/(\w+)", text, re.MULTILINE)) == {command.name for command in slash.COMMANDS}


def test_the_keys_page_gives_each_flag_to_the_commands_that_take_it():
    rows = re.findall(r"^\| (`--.*?) \| (`.*?) \|", pages.text("keys"), re.MULTILINE)
    assert rows
    for named, commands in rows:
        for flag in re.findall(r"--[\w-]+", named):
            takers = {name for name, command in parsers().items() if flag in flags(command)}
            assert set(re.findall(r"\w+", commands)) == takers, flag


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_a_heading_and_refers_only_to_pages_that_exist(page):
    text = pages.text(page)
    assert text.startswith("# ")
    assert set(re.findall(r"\]\(([\w-]+)\.md\b", text) + re.findall(r"`moh manual ([a-z-]+)`", text)) <= set(PAGES)


def test_manual_lists_and_prints_pages(place):
    assert sorted(line.split()[0] for line in place.moh("manual").stdout.splitlines()[:-2]) == PAGES
    assert place.moh("manual", "KEY").stdout == (DOCS / "keys.md").read_text()


@pytest.mark.parametrize("page", ["kyes", "../README"])
def test_an_unknown_page_is_wrong_use(place, page):
    done = place.moh("manual", page)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Its pages are: getting-started, keys" in done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_the_reader_shows_no_link_target(page):
    assert "](" not in pages.without_links(page)
