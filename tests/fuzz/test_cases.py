"""Inputs that the generators reach only seldom, each with its right value."""

import json

import pytest

from moh.policy import gitconfig
from moh.policy.ignores import Rules
from moh.supervisor.agent.answer_schema import AnswerSchema
from moh.supervisor.clients.wrap import carried
from moh.supervisor.clients.wrap.agents import SettingsFile
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox import git
from moh.supervisor.sandbox.home import formats
from moh.supervisor.sandbox.home.credentials import Credentials
from moh.supervisor.secrets.vault import Vault
from tests.fuzz.test_growth import read, without_stalling


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a]\nb = \u2028c\x85\n", ("a.b", "\u2028c\x85")),
        ("[a]\nb = c\\\n\n", ("a.b", "c")),
        ('[a]\nb = "" \\\r\n  c\r\n', ("a.b", "c")),
        ('[a]\n[ "b"]\nc = d', (".b.c", "d")),
        ('[a]\n[b\r"c"]\nd = e', ("b.c.d", "e")),
    ],
)
def test_a_git_setting(text, expected):
    assert gitconfig.settings(text) == [expected]


def test_a_git_config_that_includes_itself_many_times(tmp_path):
    (tmp_path / "config").write_text("[include]\n" + "path = config\n" * 300 + "[a]\nb = c\n")
    with without_stalling("includes"):
        assert git.effective_settings(f"{tmp_path}/config", [])["a.b"] == "c"


@pytest.mark.parametrize(
    ("pattern", "name", "is_ignored"),
    [
        ("**", "a", True),
        ("***/a", "a", True),
        ("*.[[:digit:]]", "a.1", True),
        ("Icon\r\r\n", "Icon\r", True),
        ("Icon\r\r\n", "Icon", False),
        ("[a", "[a", False),
        ("a\\", "a\\", False),
    ],
)
def test_an_ignore_pattern(pattern, name, is_ignored):
    assert Rules().plus(pattern).ignores_file(name) == is_ignored


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        ("properties", "a = b\\\r\n  c\r\nd = e\r\n", {"a": "bc", "d": "e"}),
        ("properties", "# C:\\\na = C:\\\\\nb = c\\", {"a": "C:\\\\", "b": "c"}),
        ("pairs", "a=b\u2028c", {"a": "b\u2028c"}),
        ("npmrc", 'a=" b"\nc=\'d\n', {"a": " b", "c": "'d"}),
        ("npmrc", "_authToken=\nnpm_0a1b2c3d4e5f6g7h8i9j\nfund", {"_authToken": "", "fund": "true"}),
        ("yaml", '"a\\Lb": "\\x7f"', {"a\u2028b": "\x7f"}),
    ],
)
def test_a_tools_settings_and_their_copy(form, text, expected):
    assert formats.parse(text, form) == formats.parse(formats.unparse(expected, form), form) == expected


@pytest.mark.parametrize(
    ("form", "text"),
    [
        pytest.param("pairs", "a=b\n" * 62_501, id="long"),
        pytest.param("toml", "a = " + "[" * 33 + "1" + "]" * 33, id="deep"),
        pytest.param("yaml", "a: &a [*a]", id="endless"),
        pytest.param(
            "yaml",
            "a0: &a0 [b]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)),
            id="aliases",
        ),
    ],
)
def test_a_tools_settings_past_a_limit_are_not_read(form, text):
    with without_stalling(form):
        assert formats.parse(text, form) is None


def test_an_agents_settings_are_held_to_the_limits_only_in_the_keys_that_are_taken():
    text = '{"a": 1, "b": ' + "[" * 400 + "]" * 400 + "}"
    assert carried._parsed(SettingsFile("a.json"), text) is None
    assert carried._parsed(SettingsFile("a.json", only=("a",)), text) == {"a": 1}


@pytest.mark.parametrize(
    "case",
    [
        ("yarnrc", 'registry "', "\\", ""),
        ("npmrc", 'a="', "\\", ""),
        ("git condition", "gitdir:", "*", "b"),
        ("git condition", "gitdir:", "**/", "b"),
        ("git config", "[alias]\na = !curl ", "-u", " :"),
        ("git config change", "[branch.a]\n", "remote=b\n", ""),
        ("agent settings", '{"a": "', "b", '"}'),
        ("agent settings", "{", "/* ", ""),
        ("agent settings", "{", '"\\', ""),
    ],
)
def test_a_run_that_does_not_stall(case):
    read(*case)


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ({"required": ["a"], "items": {"$ref": "#/required/0"}}, "not a valid schema"),
        ({"other": {"type": "a"}, "items": {"$ref": "#/other"}}, "not a valid schema"),
        ({"const": "\ud800"}, "not JSON in UTF-8"),
    ],
)
def test_a_faulty_schema_is_refused_before_any_answer(tmp_path, schema, why):
    (tmp_path / "a.json").write_text(json.dumps(schema))
    with pytest.raises(UsageError, match=why):
        AnswerSchema(f"{tmp_path}/a.json")


@pytest.mark.parametrize("address", ["https://me:hunter2@", "https://me:0a1b2c3d4e5f6g7h8i9j"])
def test_a_password_with_no_host_after_it_is_not_passed_on(address):
    with pytest.raises(ValueError):
        Credentials(Vault(), ()).in_addresses(address)


def test_an_agent_gets_no_login_from_an_address_without_a_scheme():
    assert carried._cleaned(("a",), "//me:hunter2@a.test") == "//[redacted]@a.test"
