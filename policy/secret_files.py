"""Which names and contents mark a file as one that holds secrets, and which rules open it.

Case is ignored, as some file systems ignore it. Whether git tracks the file is for the gate to find out.
"""

import posixpath
import re
from collections.abc import Iterable

from moh.policy import obeyed
from moh.policy.fence import Fence, within
from moh.policy.globs import Glob, escape
from moh.policy.paths import PathRules
from moh.policy.patterns import Paths
from moh.policy.precedence import is_untrusted_allow
from moh.policy.rules import Effect, Rule, folder_of

# Most of a project's files are ruled out by these, which is far quicker than the patterns below.
_SOURCE = (
    *(".c", ".cc", ".cjs", ".cpp", ".cs", ".css", ".go", ".h", ".html", ".java", ".js", ".jsx", ".kt", ".lock"),
    *(".md", ".mjs", ".o", ".php", ".png", ".py", ".pyc", ".rb", ".rs", ".svg", ".swift", ".ts", ".tsx"),
)
_DOTENV = r"\.env(?:[._\d-].*)?|.*\.env|\.envrc(?:\.local|\.private)?|\.dev\.vars(?:\..*)?"
_BY_NAME = (
    rf"{_DOTENV}|[._]netrc|\.pgpass|\.pypirc|\.git-credentials|\.htpasswd|\.s3cfg|\.vault[-_](?:token|pass(?:word)?)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|master\.key|kubeconfig|.*\.(?:p12|pfx|jks|ppk|tfstate|tfstate\.backup)"
    r"|\.?(?:credentials|secrets?)\.(?:json|toml|ya?ml)|client_secret.*\.json|\.secrets|gha-creds-.*\.json"
)
_PRIVATE_KEY = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY"
# A value that begins with `$` only names a variable.
_VALUE = rb"""["']?[ \t]*[=:][ \t]*["']?[^\s"'$]"""
# Names that are as often harmless, each with what the file must hold.
_BY_CONTENT = {
    r".*\.(?:pem|key|p8)|id_(?:rsa|dsa|ecdsa|ed25519)[-_].*": _PRIVATE_KEY,
    r".*(?:service[-_]?account|adminsdk|credentials|[-_]key).*\.json": _PRIVATE_KEY + rb'|"refresh_token"',
    r"\.npmrc|\.yarnrc(?:\.yml)?": rb"(?:_authToken|_auth|_password|npmAuthToken|npmAuthIdent)" + _VALUE,
    r"\.?credentials|auth\.json|\.my\.cnf|\.dockercfg|.*\.tfvars": rb"(?i)(?:password|secret|token|key|auth)" + _VALUE,
}
_NAMES = "(?is)" + "|".join([_BY_NAME, *_BY_CONTENT])
_SAMPLE = r"(?i)(?:\A|[._-])(?:example|sample|template|tmpl|tpl|dist|defaults?|schema)s?(?!\.local\Z)(?:[._-]|\Z)"
# What editors, file managers and people put around the name of a copy.
_COPY = r"(?i)\A#|(?:[~#]|\.(?:bak|backup|old|orig|save)|(?: -)? copy(?: \d+)?| \(\d+\))\Z"
EDITION = repr((_SOURCE, _NAMES, _SAMPLE, _COPY))  # A search that was made with other names is of no use.


def _original(name: str) -> str:
    return re.sub(_COPY, "", name)


def has_secret_name(name: str) -> bool:
    if name.endswith(_SOURCE):
        return False
    name = _original(name)
    return not name.endswith(_SOURCE) and bool(re.fullmatch(_NAMES, name)) and not re.search(_SAMPLE, name)


def is_searched(folder_name: str) -> bool:
    return folder_name != ".git" and not obeyed.is_in_dependencies(f"/{folder_name}")


def may_be_secret(path: str, project: str) -> bool:
    """By its name and place alone."""
    folder, _, name = path.removeprefix(project).rpartition("/")
    return has_secret_name(name) and within(path, project) and all(map(is_searched, folder.split("/")))


def is_told_by_content(name: str) -> bool:
    return not re.fullmatch(f"(?is){_BY_NAME}", _original(name))


def holds_secret(name: str, content: bytes) -> bool:
    """For a file that has a secret name."""
    if not is_told_by_content(name):
        return bool(content)
    name = _original(name)
    return any(re.fullmatch(f"(?is){names}", name) and re.search(sign, content) for names, sign in _BY_CONTENT.items())


def asked_together(path: str, others: Iterable[str]) -> list[str]:
    """The files that one question covers, this one first. Programs load all the dotenv files that they find."""

    def is_dotenv(file: str) -> bool:
        return bool(re.fullmatch(f"(?is){_DOTENV}", _original(posixpath.basename(file))))

    def is_alike(other: str) -> bool:
        if is_dotenv(path) or is_dotenv(other):
            return is_dotenv(path) and is_dotenv(other)
        return posixpath.dirname(other) == posixpath.dirname(path)

    return [path, *(other for other in others if other != path and is_alike(other))]


def rule_for(path: str, project: str) -> str:
    return f"read:{escape(path.removeprefix(f'{project}/'))}"


def is_opened(path: str, rules: Iterable[Rule], fence: Fence) -> bool:
    """Whether a `read` allow of the person's names the file, by its path or by a part of its name, as `.env*` does."""
    allows = (rule for rule in rules if rule.tool == "read" and rule.effect is Effect.ALLOW)
    return any(
        isinstance(rule.pattern, Paths) and not is_untrusted_allow(rule) and _names(rule, rule.pattern, path, fence)
        for rule in allows
    )


def _names(rule: Rule, pattern: Paths, path: str, fence: Fence) -> bool:
    if not pattern.glob.names:
        return folder_of(pattern, fence) == path
    last = pattern.glob.names[-1]
    if not last.strip("*?.") or not Glob((last,), deep=False).matches([posixpath.basename(path)]):
        return False
    return PathRules([rule], fence).winner([], "read", path) is not None
