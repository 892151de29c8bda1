"""What the person allows at a question reaches the next command."""

from moh.supervisor.gate.client import Always, Once
from tests.supervisor.agent.tools.using import bash, edit, read
from tests.supervisor.driving import conversation
from tests.supervisor.sandbox.test_withheld import put


async def test_a_read_rule_opens_what_it_names_and_no_more(here):
    wanted, other = put(here.outside / "data/a", "wanted\n"), put(here.outside / "other/b", "canary\n")
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash("echo kept >$TMPDIR/scratch"))
        await talk.do(read(wanted), Once())
        assert "wanted" not in (await talk.do(bash(f"cat {wanted}"))).output
        await talk.do(read(wanted), Always())
        output = (await talk.do(bash(f"cat $TMPDIR/scratch {wanted} {other}"))).output
    assert "kept\nwanted\n" in output and "canary" not in output


async def test_a_read_rule_opens_no_credential(here):
    key = put(here.home / ".ssh/id", "canary\n")
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(read(key), Always())
        assert "canary" not in (await talk.do(bash(f"cat {key}"))).output


async def test_a_change_to_a_tools_settings_is_made_to_the_real_file(here, monkeypatch):
    here.project = here.project.rename(here.home / "project")
    monkeypatch.chdir(here.project)
    path = put(here.home / ".cargo/config.toml", "a = 1\n")
    async with conversation(here, "--allow", "bash") as talk:
        assert "a = 1" not in (await talk.do(bash(f"cat {path}"))).output
        await talk.do(bash(f"sed -i s/1/2/ {path}", paths=[str(path.parent)]), Once())
        await talk.do(read(path), Always())
        await talk.do(edit(path, "a", "b"), Once())
    assert path.read_text() == "b = 2\n"
