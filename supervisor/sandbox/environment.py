"""The variables that commands see: an allow-list, so a key under any name stays out."""

import os
import re
from collections.abc import Iterable, Mapping

# Each names a folder or a file of a toolchain, which is then let in too.
TOOLCHAIN_PATHS = """
    JAVA_HOME GOROOT DOTNET_ROOT ANDROID_HOME PYENV_ROOT RUSTUP_HOME NVM_DIR
    ASDF_DIR ASDF_DATA_DIR
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT
    NIX_SSL_CERT_FILE CARGO_HTTP_CAINFO LOCALE_ARCHIVE TZDIR
""".split()  # noqa: SIM905
_HARMLESS = re.compile(
    r"LANG|LANGUAGE|LC_\w+|TZ|USER|LOGNAME|SHELL|CI|NO_COLOR|SOURCE_DATE_EPOCH"
    r"|CC|CXX|AR|(?:C|CXX|CPP|LD|MAKE|RUST|GO)FLAGS|(?:PKG_CONFIG|LD_LIBRARY|LIBRARY|CMAKE_PREFIX)_PATH|CPATH"
    r"|VIRTUAL_ENV|CONDA_(?:PREFIX|DEFAULT_ENV)|PYENV_VERSION|RUSTUP_TOOLCHAIN|NODE_ENV"
    r"|PYTHON(?:PATH|UNBUFFERED|DONTWRITEBYTECODE)|UV_(?:NATIVE_TLS|SYSTEM_CERTS)"
    r"|NIX_(?:PATH|PROFILES|STORE|CC|BINTOOLS|CFLAGS_COMPILE|LDFLAGS|\w+_WRAPPER_TARGET_\w+)|IN_NIX_SHELL"
    r"|GIT_(?:AUTHOR|COMMITTER)_(?:NAME|EMAIL)"
)
# Nobody is there to page, edit or type a password.
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}


def search_path() -> list[str]:
    """A relative entry would make any file in the project a command."""
    return [entry for entry in os.environ.get("PATH", os.defpath).split(":") if os.path.isabs(entry)]


def environment(named: Iterable[str], home: str, tools: Mapping[str, str]) -> dict[str, str]:
    """`tools` are the variables of package managers, with their credentials taken out."""
    given = dict(os.environ)
    if "LD_LIBRARY_PATH" in given:  # bin/moh has cut it down for moh itself, and set the whole aside.
        given["LD_LIBRARY_PATH"] = given.get("MOH_COMMANDS_LD_LIBRARY_PATH", given["LD_LIBRARY_PATH"])
    allowed = {name: value for name, value in given.items() if name in TOOLCHAIN_PATHS or _HARMLESS.fullmatch(name)}
    chosen = {name: given[name] for name in named if name in given}
    return allowed | dict(tools) | _UNATTENDED | {"PATH": ":".join(search_path()), "HOME": home} | chosen


def only_utf8(env: Mapping[str, str]) -> dict[str, str]:
    """A plan can hold no other text."""
    return {name: value for name, value in env.items() if not re.search("[\\ud800-\\udfff]", name + value)}
