"""Refuses to write a credential into a file or a command: `python3 -m moh_extension.credentials`.

It knows keys by their published prefixes. A password, or a key that a program makes, gets by.
"""

from __future__ import annotations

import re

from . import Action, Objection, refuse, serve

KINDS = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----",
    "an AWS access key": r"\b(?:AKIA|ASIA)(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b",
    "a GitHub token": r"\bgh[pousr]_[A-Za-z0-9]{36}|\bgithub_pat_\w{40}",
    "a GitLab token": r"\bglpat-[\w-]{20}",
    "a Slack token": r"\bxox[abprs]-\d[\w-]{20}",
    "a Google API key": r"\bAIza[\w-]{35}",
    "a model service's key": r"\bsk-(?:(?:ant|proj|or)-[\w-]{40}|[A-Za-z0-9]{48})",
}


def judge(action: Action) -> Objection | None:
    for kind, pattern in KINDS.items():
        # An edit may keep one that is in the file already.
        written = re.findall(pattern, f"{action.content}\n{action.new_text}\n{action.command}")
        if set(written) - set(re.findall(pattern, action.old_text)):
            return refuse(f"this holds what looks like {kind}. Read it from an environment variable instead")
    return None


if __name__ == "__main__":
    serve(judge)
