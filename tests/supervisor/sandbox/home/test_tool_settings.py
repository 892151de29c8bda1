"""The person's settings for package managers apply inside, and their credentials become secrets."""

import base64
import os
import tomllib

import pytest

from moh.policy.fence import Fence
from moh.policy.secrets import PLACEHOLDER, READING, Audience, Site
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.settings import ToolSettings
from moh.supervisor.sandbox.toolchains import ReadablePaths
from moh.supervisor.secrets.vault import Secret, Vault
from tests.supervisor.sandbox.test_toolchains import put
from tests.worker.shell import expect

PIP, UV, POETRY = ".config/pip/pip.conf", ".config/uv/uv.toml", ".config/pypoetry"
MAVEN = """<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers><server><id>corp</id>{}</server></servers>
<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>https://corp.test/m</url></mirror></mirrors></settings>"""
HEADER = """<configuration><httpHeaders>
<property><name>Job-Token</name><value>canary</value></property></httpHeaders></configuration>"""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture
def passed(scratch, monkeypatch):
    """Takes files, and variables (the names with no dot). Returns the settings, all their text, and the secrets."""

    def pass_on(given, secrets=()):
        home = scratch / "home"
        monkeypatch.setattr(os, "environ", {"HOME": str(home), "PATH": "/nonexistent"})
        for name, text in given.items():
            if name.startswith("."):
                put(home / name, text.replace("HOME/", f"{home}/"))
            else:
                os.environ[name] = text.replace("HOME/", f"{home}/")
        fence, vault = Fence(f"{scratch}/project", str(home), "/private"), Vault()
        tools = ToolSettings(fence, Places(fence), ReadablePaths(fence.project, fence.home))
        vault.secrets += secrets
        tools.pass_on(vault, ())
        monkeypatch.undo()
        text = "".join(tools.files.values()) + "".join(f"{name}={value}\n" for name, value in tools.env.items())
        return tools, text, [each for each in vault.secrets if each.audience.sites[0].host.endswith(".test")]

    return pass_on


# The settings, and what must be in commands' copy, where @@ is the placeholder.
TIED = [
    (
        {PIP: "[install]\nindex-url = https://me:canary@corp.test/simple\n"},
        "index-url = https://me:@@@corp.test/simple",
    ),
    (
        {PIP: "[global]\nextra-index-url =\n  https://a.test/\n  https://canary@corp.test/\n"},
        "\n    https://@@@corp.test",
    ),
    ({"PIP_INDEX_URL": "https://me:c%61nary@corp.test/"}, "PIP_INDEX_URL=https://me:@@@corp.test/"),
    ({"PIP_CONFIG_FILE": "HOME/.my", ".my": "[global]\nindex-url=https://me:canary@corp.test"}, "me:@@@corp.test"),
    ({"PIP_INDEX_URL": "https://corp.test", ".netrc": "machine corp.test login me password canary"}, "me password @@"),
    ({"GOPRIVATE": "corp.test/*", ".netrc": "machine corp.test login me password canary"}, "me password @@"),
    ({UV: '[[index]]\nname = "my-corp"\nurl = "https://corp.test"', "UV_INDEX_MY_CORP_PASSWORD": "canary"}, "WORD=@@"),
    ({"UV_INDEX": "corp=https://corp.test", "UV_INDEX_CORP_PASSWORD": "canary"}, "UV_INDEX_CORP_PASSWORD=@@"),
    (
        {
            f"{POETRY}/config.toml": '[repositories.corp]\nurl = "https://corp.test"',
            f"{POETRY}/auth.toml": '[http-basic.corp]\nusername = "me"\npassword = "canary"',
        },
        '"username" = "me"\n"password" = "@@"',
    ),
    ({".condarc": "channels:\n  - https://corp.test/t/canary/main\n"}, 'channels: ["https://corp.test/t/@@/main"]'),
    ({".npmrc": "//corp.test/npm/:_authToken=canary ; old\n"}, "//corp.test/npm/:_authToken=@@\n"),
    ({".npmrc": "//corp.test/:_authToken=${NPM_TOKEN}", "NPM_TOKEN": "canary"}, "_authToken=@@\nNPM_TOKEN=@@\n"),
    ({".npmrc": "registry=https://corp.test/\n_authToken = 'canary'"}, "\n_authToken=@@"),
    ({"npm_config_//corp.test/:_authToken": "canary"}, "npm_config_//corp.test/:_authToken=@@"),
    ({".yarnrc": 'registry "https://me:canary@corp.test/"'}, '"registry" "https://me:@@@corp.test/"'),
    ({".yarnrc.yml": "npmScopes:\n  a:\n    npmRegistryServer: https://corp.test\n    npmAuthToken: canary"}, '"@@"'),
    ({".yarnrc.yml": "npmRegistries:\n  //corp.test:\n    npmAuthIdent: me:canary"}, '"me:@@"'),
    ({".bunfig.toml": '[install.scopes]\na = {token = "canary", url = "https://corp.test"}'}, '"token" = "@@"'),
    (
        {
            "CARGO_HOME": "HOME/.elsewhere",
            ".elsewhere/config.toml": '[registries.auth]\nindex = "sparse+https://corp.test/"',
            ".elsewhere/credentials.toml": '[registries.auth]\ntoken = "canary"',
        },
        '"token" = "@@"',
    ),
    ({".config/go/env": "GOPROXY=https://me:canary@corp.test,direct"}, "GOPROXY=https://me:@@@corp.test,direct"),
    ({".m2/settings.xml": MAVEN.format("<username>me</username><password>canary</password>")}, "<password>@@<"),
    ({".m2/settings.xml": MAVEN.format(HEADER)}, "<name>Job-Token</name>\n<value>@@<"),
    ({".gradle/gradle.properties": "corpUrl=https\\://corp.test\ncorpPassword: canary"}, "corpPassword=@@"),
    ({".bundle/config": '---\nBUNDLE_CORP__TEST: "me:canary"'}, 'BUNDLE_CORP__TEST: "me:@@"'),
]


@pytest.mark.parametrize(("given", "expected"), TIED)
def test_a_credential_becomes_a_secret_for_reading_its_index(passed, given, expected):
    _, text, [secret] = passed(given)
    assert expected.replace("@@", secret.placeholder) in text and "canary" not in text
    assert (secret.value, secret.audience.methods) == ("canary", READING)
    assert secret.audience.sites[0] == Site("corp.test", 443)


@pytest.mark.parametrize(("key", "form"), [("_auth", "me:{}"), ("_password", "{}")])
def test_an_encoded_credential_stays_encoded(passed, key, form):
    _, text, [secret] = passed({".npmrc": f"//corp.test/:{key}={encoded(form.format('canary'))}"})
    assert (secret.value, text) == ("canary", f"//corp.test/:{key}={encoded(form.format(secret.placeholder))}\n")


def test_a_token_in_a_path_is_for_that_path_alone(passed):
    _, text, [secret] = passed({"PIP_INDEX_URL": "https://corp.test/dl/canary0123456789a/simple"})
    assert text == f"PIP_INDEX_URL=https://corp.test/dl/{secret.placeholder}/simple\n" and secret.in_path
    assert secret.audience.objection("GET", "/other/x") and not secret.audience.objection("GET", "/dl/x")


def test_two_tokens_for_one_host_get_two_placeholders(passed):
    _, text, secrets = passed({".npmrc": "//corp.test/a/:_authToken=first1\n//corp.test/b/:_authToken=second"})
    assert len(set(PLACEHOLDER.findall(text))) == 2 and [secret.value for secret in secrets] == ["first1", "second"]


@pytest.mark.parametrize(
    "given",
    [
        {
            ".npmrc": "# //corp.test/:_authToken=canary\nhttps-proxy=http://canary:1\nkey=canary\nx=${MY_KEY}",
            "MY_KEY": "canary",
        },
        {"PIP_INDEX_URL": "https://me:can/canary@corp.test/"},
        {".npmrc": "odd=canary0123456789abcdef\notp=canary\nother=me:canary@host"},
        {".cargo/credentials.toml": '[registry]\ntoken = "canary"\n[registries.unknown]\ntoken = "canary"'},
        {f"{POETRY}/auth.toml": '[pypi-token]\npypi = "canary"'},
        {
            "PIP_INDEX_URL": "https://corp.test/",
            ".netrc": "machine other.test password canary\ndefault password canary",
        },
        {"PIP_INDEX_URL": "https://corp.test/?token=canary", "PIP_FIND_LINKS": "ftp://me:canary@corp.test/"},
        {
            "UV_PUBLISH_TOKEN": "canary",
            "GOOGLE_API_KEY": "canary",
            "CARGO_REGISTRY_TOKEN": "canary",
            "GOAUTH": "canary",
        },
        {"MAVEN_OPTS": "-Xmx1g -Drepo.password=canary -Dhttps.proxyHost=canary", "MAVEN_ARGS": "--token canary"},
        {".gradle/gradle.properties": "signing.password=canary\nsystemProp.https.proxyHost=canary\napiKey=canary"},
        {".m2/settings.xml": MAVEN.format("<passphrase>canary</passphrase><password>{canary}</password>")},
        {".m2/settings.xml": "<settings><proxies><proxy><host>canary</host></proxy></proxies></settings>"},
        {".gradle/gradle.properties": "nexusPass=canary\nossrhPwd=canary\nrepoPw=canary\ngithubPat=canary"},
        {".gradle/gradle.properties": "a=jdbc:sqlserver://h;password=canary\nb=jdbc:oracle:thin:me/canary@h"},
        {".gradle/gradle.properties": "a=Server=h;Password=canary\nb=Bearer canary\ntokenForRegistry=canary"},
        {"MAVEN_OPTS": '-Dpassword="a canary" -Xmx1g', f"{POETRY}/auth.toml": '[pypi-token]\nmy-index = "canary"'},
        {".cargo/config.toml": '[alias]\np = ["publish", "--token", "canary"]'},
        {".condarc": "proxy_servers:\n  https: http://canary\n", ".bundle/config": "BUNDLE_GEM__PUSH_KEY: canary"},
    ],
)
def test_other_credentials_and_proxies_are_left_out(passed, given):
    _, text, secrets = passed(given)
    assert "canary" not in text and not secrets


def test_all_other_settings_are_kept_as_they_mean(passed):
    cargo = """[alias]\nb = ["build", "--release"]\n[target.'cfg(unix)']\nrustflags = ["-C", "opt-level=1"]
[net]\nretry = 0\ngit-fetch-with-cli = true\n[registry]\nglobal-credential-providers = ["cargo:token"]
[registries.proxy]\nindex = "ssh://git@corp.test/index"\n[source.crates-io]\nreplace-with = "proxy"\n"""
    cargo += f"""[patch.crates-io]\njsonwebtoken = {{git = "https://corp.test/a", rev = "{"0a" * 20}"}}
[env]\nTOKENIZERS_PARALLELISM = "no"\nCOMPAT = "a"\nBYPASS = "b"\n"""
    npmrc = '@auth0:registry=https://corp.test/\nalways-auth=true\nmessage="a;b"\n//a.test/:_authToken=${UNSET}\n'
    env = {"GOPROXY": "https://corp.test,direct", "GONOPROXY": "a.test", "UV_PYTHON": "3.12", "PIP_NO_CACHE_DIR": "1"}
    env |= {"MAVEN_OPTS": "-XX:+HeapDumpOnOutOfMemoryError", "UV_INDEX": "file:///nix/store/0a1b2c3d4e5f6g7h8i9j-w"}
    tools, _, _ = passed({".cargo/config.toml": cargo, ".npmrc": npmrc, **env})
    assert tomllib.loads(tools.files[".cargo/config.toml"]) == tomllib.loads(cargo)
    assert (tools.files[".npmrc"], tools.env) == (npmrc, env)


def test_folders_that_tools_write_to_are_in_the_private_home(passed):
    given = {".npmrc": "cache=/var/cache/npm\nprefix=${HOME}/.global", "UV_CACHE_DIR": "HOME/c", "GOPATH": "HOME/g"}
    tools, _, _ = passed(given)
    assert tools.files[".npmrc"] == "cache=/private/.elsewhere/var/cache/npm\nprefix=/private/.global\n"
    assert tools.env == {"UV_CACHE_DIR": "/private/c"}


def test_the_persons_authority_is_kept_but_never_shuts_out_the_edges(passed, scratch):
    given, authority = {".ca.pem": "certificate", ".npmrc": "cafile=~/.ca.pem\n"}, f"{scratch}/home/.ca.pem"
    assert passed(given)[1] == f"cafile={authority}\n"
    own = Secret("TOKEN", "value", Audience((Site("corp.test"),)))
    _, text, [secret] = passed(given | {"npm_config_registry": "https://corp.test"}, [own])
    assert "cafile" not in text and authority in secret.authorities
    _, text, [secret] = passed(given | {"PIP_INDEX_URL": "https://me:canary@corp.test"})
    assert "cafile" not in text and authority in secret.authorities


@pytest.mark.parametrize(
    "given",
    [
        {PIP: "index-url = https://me:canary@corp.test"},
        {UV: "canary = ["},
        {PIP: "[global]\nindex-url = https://canary:1@corp.test"},
        {".condarc": "a: &canary [*canary]"},
        {".m2/settings.xml": "<canary"},
        {f"{POETRY}/auth.toml": '[http-basic.corp]\npassword = "canary"'},
    ],
)
def test_the_person_is_told_of_an_index_that_cannot_be_passed_on(passed, given):
    tools, text, _ = passed(given)
    [notice] = [each for each in tools.notices if next(iter(given)) in each]
    assert "canary" not in text + notice


def test_a_credential_with_no_address_comes_with_the_remedy(passed):
    tools, _, _ = passed({f"{POETRY}/auth.toml": '[http-basic.corp]\npassword = "canary"'})
    assert "poetry config repositories.NAME URL" in "".join(tools.notices)


def test_pip_fails_on_settings_that_cannot_be_parsed_and_loses_those_that_are_removed(place):
    config = "/usr/bin/python3 -m pip config list"
    put(place.home / PIP, "[global]\ntimeout = 71\n")
    assert "71" in place.exec(config).stdout
    put(place.home / PIP, "timeout = 71\n")
    assert place.exec(config).returncode != 0
    (place.home / PIP).unlink()
    assert "71" not in (done := place.exec(config)).stdout and done.returncode == 0


def test_a_file_in_the_project_has_no_say(place):
    put(place.home / ".netrc", "machine corp.test login me password canary")
    place.write("pip.conf", "[global]\nindex-url = https://corp.test\nfind-links = ~/.netrc\n")
    (place.home / ".pip").symlink_to(place.project)
    place.env["PIP_CONFIG_FILE"] = f"{place.project}/pip.conf"
    expect(place, works=["cat $PIP_CONFIG_FILE"], fails=["cat ~/.netrc", f"cat {place.home}/.netrc"])


def test_a_token_in_an_installations_own_settings_cannot_be_read(anywhere):
    prefix = anywhere.home / "conda"
    for name in ("bin/conda", "conda-meta/history"):
        put(prefix / name)
    put(prefix / ".condarc", "channels: [https://me:canary@corp.test/main]\n")
    anywhere.env["PATH"] += f":{prefix}/bin"
    paths = (f"{prefix}/.condarc", f"{prefix}/bin/../.condarc", f"/usr/..{prefix}/.condarc")
    expect(
        anywhere,
        works=[f"grep corp.test {path}" for path in paths],
        fails=[*(f"grep canary {path}" for path in paths), f"ln {paths[0]} copy && grep canary copy"],
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".npmrc", "=a\n"),
        (".m2/settings.xml", "<settings>a</settings>"),
        (".m2/settings.xml", "<settings><profiles>a</profiles><activeProfiles/><activeProfiles/></settings>"),
    ],
)
def test_moh_starts_with_settings_of_an_odd_shape(place, name, text):
    put(place.home / name, text)
    (place.home / ".m2/repository").mkdir(parents=True)
    assert (done := place.exec("true")).returncode == 0, done.stderr


def test_a_netrc_that_no_index_needs_gets_no_notice(passed):
    assert not passed({".netrc": "machine a.test password canary protocol https"})[0].notices


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements-dev.txt", "--extra-index-url https://corp.test/simple"),
        ("requirements.txt", "-i https://corp.test/simple"),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "https://corp.test/simple"'),
    ],
)
def test_the_person_is_told_of_a_login_for_an_index_that_only_the_project_names(passed, scratch, name, text):
    put(scratch / "project" / name, f'{text}\nHomepage = "https://other.test"\n')
    given = {".netrc": "machine corp.test login me password canary\nmachine other.test login me password canary"}
    tools, copies, secrets = passed(given)
    [notice] = tools.notices
    assert "corp.test" in notice and "PIP_EXTRA_INDEX_URL" in notice and not secrets and "canary" not in copies
    tools, _, secrets = passed(given | {"PIP_EXTRA_INDEX_URL": "https://corp.test/simple"})
    assert not tools.notices and len(secrets) == 1


def test_a_stray_quote_costs_npm_no_setting(passed):
    tools, text, _ = passed({".npmrc": 'message="a\nname="b\\q"\nregistry=https://corp.test/\n'})
    assert "\nregistry=https://corp.test/\n" in text and not tools.notices


def test_a_token_that_names_no_index_is_left_out_with_a_notice(place):
    (place.home / ".yarnrc.yml").write_text("npmAuthToken: canary-0123456789abcdef\n")
    done = place.exec("cat ~/.yarnrc.yml")
    assert "canary" not in done.stdout + done.stderr
    assert "give no address for that index" in done.stderr
