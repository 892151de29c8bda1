"""Arguments that are taken for plain are given to the real program."""

import os
import subprocess

from moh.policy.shell.arguments import are_plain
from tests.fuzzing import mutate, rounds

WORDS = {
    "sort": ["-r", "-o", "-uo", "--output=b", "--out", "-k1", "-t", "--", "-", "a", "b"],
    "uniq": ["-c", "-f", "1", "-f1", "--skip-fields", "--", "-", "a", "b"],
    "sed": ["-n", "-n", "1p", "1,+2p;$p", "/a/p", "/a/w b", "-i", "-e", "a", "a"],
    "find": [".", "-name", "a", "-delete", "-fprint", "b", "-o", "-print", "-fls", "--"],
}


def test_a_command_with_plain_arguments_changes_no_file(tmp_path):
    (tmp_path / "a").write_text("b\na\na\n")
    for choices in rounds(150):
        program, spare = choices.choice(list(WORDS.items()))
        words = choices.choices(spare, k=choices.randrange(1, 5))
        words = [mutate(choices, word, "-=;,oubp1 \n", choices.choice((0, 0, 1))) for word in words]
        if are_plain((program, *words), 1):
            subprocess.run([program, *words], cwd=tmp_path, input=b"", capture_output=True)
            assert (os.listdir(tmp_path), (tmp_path / "a").read_text()) == (["a"], "b\na\na\n"), (program, words)
