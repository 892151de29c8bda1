"""A slip on the command line is answered with what to type."""

import pytest

from moh.supervisor.arguments import parse


@pytest.mark.parametrize(
    ("argv", "advice"),
    [
        (["fix", "the", "tests"], 'moh run "PROMPT"'),
        (["fix the tests"], 'moh run "PROMPT"'),
        (["undoo"], "`moh --help` lists them"),
        (["resume"], "`moh --resume`"),
        (["help"], "`moh --help`?"),
        (["exec", "ls", "-la"], "-la. Put -- before the command"),
        (["wrap", "claude", "--continue"], "Put -- before the program"),
        (["check", "bash:git", "push"], "Put the action in quotes"),
        (["rules", "--dney", "net"], "unrecognized arguments: --dney net\n"),
    ],
)
def test_a_slip_is_wrong_use_with_advice(capsys, argv, advice):
    with pytest.raises(SystemExit, match="2"):
        parse(argv)
    assert advice in capsys.readouterr().err
