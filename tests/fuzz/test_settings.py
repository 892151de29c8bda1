"""Settings files, moh's own and other programs'."""

import json
import os
import re

import pytest

from moh.policy import secret_files
from moh.policy.fence import Fence
from moh.supervisor.clients.wrap.agents import KnownAgent, SettingsFile
from moh.supervisor.clients.wrap.carried import CarriedSettings
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.home import formats
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.settings import ToolSettings
from moh.supervisor.sandbox.mcp.variables import tokens_of
from moh.supervisor.sandbox.toolchains import ReadablePaths
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.document import parse_document
from moh.supervisor.settings.mcp import described, servers_in
from moh.supervisor.settings.source import Source
from tests.fuzz.inputs import spoiled, spoiled_tree
from tests.fuzzing import rounds

TOKEN = "t0k3n" * 6
TOOLS_FILES = {
    ".config/pip/pip.conf": ("ini", "[global]\nindex-url = https://me:@@@corp.test/simple\nfind-links =\n  a\n  b\n"),
    ".npmrc": ("npmrc", 'registry=https://corp.test/\n//corp.test/:_authToken=@@\nca[]="a;b" ; c\nfund\n'),
    ".config/go/env": ("pairs", "GOPROXY=https://me:@@@corp.test,direct\nGOFLAGS=-mod=mod\n"),
    ".gradle/gradle.properties": ("properties", "corpUrl=https\\://corp.test\ncorpPassword : @@\na = b\\\n  c\n"),
    ".cargo/config.toml": (
        "toml",
        '[registries.corp]\nindex = "https://corp.test"\ntoken = "@@"\na = [1.5, {b = true}]\n',
    ),
    ".m2/settings.xml": (
        "xml",
        "<settings><servers><server><id>corp</id><password>@@</password></server></servers>"
        "<mirrors><mirror><id>corp</id><url>https://corp.test/?a&amp;b</url></mirror></mirrors></settings>",
    ),
    ".condarc": ("yaml", "channels:\n  - https://corp.test/t/@@/main\na: &a {b: 1, 2: [c]}\nd: *a\ne: 2020-01-01\n"),
    ".yarnrc": ("yarnrc", 'registry "https://corp.test"\n"//corp.test/:_authToken" "@@"\na true # b\n'),
}


def test_a_tools_settings_are_written_as_they_were_read():
    for choices in rounds(1000):
        form, text = choices.choice(list(TOOLS_FILES.values()))
        if (tree := formats.parse(text := spoiled(choices, text), form)) is not None:
            copy = formats.unparse(tree, form)
            again = formats.parse(copy, form)
            assert again is not None, (form, text)
            assert formats.unparse(again, form) == copy, (form, text)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": f"{tmp_path}/home", "PATH": "/nonexistent"})
    return tmp_path / "home"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_commands_get_no_token_from_a_tools_damaged_settings(home):
    fence = Fence(f"{home.parent}/project", str(home), "/private")
    for choices in rounds(80):
        name, (form, text) = choices.choice(list(TOOLS_FILES.items()))
        # What leads up to the token stays, or it could become a path, in which no look tells a token.
        before, setting, after = re.fullmatch(r"(?s)(.*\n|)([^\n@]*)@@(.*)", text).groups()
        put(home / name, text := f"{spoiled(choices, before, edits=1)}\n{setting}{TOKEN}{spoiled(choices, after)}")
        put(home / ".netrc", logins := spoiled(choices, "machine corp.test login me password ", edits=1) + TOKEN)
        tools = ToolSettings(fence, Places(fence), ReadablePaths(fence.project, fence.home))
        tools.pass_on(Vault(), ())
        is_a_name = any(TOKEN in repr(keys) for keys, _ in formats.leaves(formats.parse(text, form)))
        assert is_a_name or TOKEN not in repr((tools.files, tools.env)), (name, text, logins)
        (home / name).unlink()


AGENTS_SETTINGS = {
    "env": {"API_KEY": TOKEN, "A": f"--token={TOKEN}"},
    "url": f"https://me:{TOKEN}@a.test",
    "b": ["//", 1],
}


def test_a_wrapped_agent_gets_no_token_from_its_damaged_settings(home):
    agent = KnownAgent(folder=".agent", files=(SettingsFile("settings.json"),))
    (home / "private").mkdir(0o700, parents=True)
    for choices in rounds(150):
        text = json.dumps(spoiled_tree(choices, AGENTS_SETTINGS), indent=1)
        put(home / ".agent/settings.json", text := spoiled(choices, text, ["//", "/*", "*/", ",", '"', "\n"], 1))
        CarriedSettings(agent, str(home), ReadablePaths("/nonexistent", str(home))).put_in(f"{home}/private", None)
        if (copy := home / "private/.agent/settings.json").exists():
            values = [value for _, value in formats.leaves(json.loads(copy.read_text()))]
            assert TOKEN not in values and f"//me:{TOKEN}@" not in repr(values), text


SERVERS = {
    "local one": {"command": "npx", "args": ["-y", "${A:-b}"], "env": {"TOKEN": "${T}"}, "cwd": "a", "disabled": False},
    "far": {"type": "http", "url": "https://a.test/mcp", "headers": {"Authorization": "Bearer ${T}"}},
    "boxed": {"command": "a", "sandbox": {"read": ["~/a"], "write": ["b"], "net": ["*.a.test:443"]}},
}


def test_mcp_settings_give_servers_or_one_line_that_names_the_file():
    for choices in rounds(300):
        text = spoiled(choices, json.dumps({"mcpServers": spoiled_tree(choices, SERVERS)}), edits=choices.randrange(2))
        try:
            servers = servers_in(Source("/p/.mcp.json", text))
        except UsageError as error:
            assert str(error).startswith("/p/.mcp.json") and "\n" not in str(error), text
            continue
        assert len({server.name for server in servers}) == len(servers), text
        assert all(described(server) and bool(server.command) != bool(server.url) for server in servers), text
        assert all(tokens_of(servers)), text


COMMON = {
    "permissions": {"deny": ["net", "read:~/a/**"], "allow": ["net:a.test:443"], "ask": ["bash:git push"]},
    "endpoints": [{"name": "a", "type": "openai", "baseUrl": "https://a.test/v1", "apiKeyEnv": "A_KEY"}],
    "sandbox": {"sockets": ["/run/a.sock"], "limits": {"scratchMb": 100}},
}
POLICY = COMMON | {"proxies": ["proxy.test:3128"], "forbidLevels": ["yolo"], "forbidWaivers": True}
CONFIG = COMMON | {"mcpServers": SERVERS, "secrets": [{"env": "T", "hosts": ["a.test:8443"], "paths": ["/a/*"]}]}


def test_a_system_policy_or_a_config_is_read_or_refused_with_its_place():
    for choices in rounds(300):
        seed = choices.choice((POLICY, CONFIG))
        text = json.dumps(tree := spoiled_tree(choices, seed))
        try:
            document = parse_document(Source("/etc/a.json", text), system=seed is POLICY)
        except UsageError as error:
            assert text != json.dumps(seed) and str(error).startswith("/etc/a.json"), text
        else:
            assert len(document.written_rules) == sum(map(len, tree.get("permissions", {}).values())), text


def test_a_secret_file_is_known_in_any_case_as_a_copy_and_whatever_else_it_holds():
    seeds = {".env.local": b"A=1", "id_rsa": b"a", ".npmrc": b"_authToken=a", "a.pem": b"-----BEGIN PRIVATE KEY"}
    for choices in rounds(1000):
        name, sign = choices.choice(list(seeds.items()))
        cased = "".join(choices.choice((letter, letter.upper())) for letter in name)
        copy = cased + choices.choice(("", "~", ".bak", " copy 2", " (1)"))
        content = choices.randbytes(choices.randrange(50)) + sign + choices.randbytes(choices.randrange(50))
        assert secret_files.has_secret_name(copy) and secret_files.holds_secret(copy, content), (copy, content)
        if secret_files.has_secret_name(other := spoiled(choices, name)):
            assert not secret_files.holds_secret(other, b""), other


def test_a_netrc_past_its_limit_is_left_out_with_a_notice(home):
    os.environ["PIP_INDEX_URL"] = "https://corp.test"
    put(home / ".netrc", f"machine corp.test login me password {TOKEN}\n" + "\n" * 2**20)
    fence = Fence(f"{home.parent}/project", str(home), "/private")
    tools = ToolSettings(fence, Places(fence), ReadablePaths(fence.project, fence.home))
    tools.pass_on(Vault(), ())
    assert ".netrc" not in tools.files and any("is over 1 MB" in notice for notice in tools.notices)
