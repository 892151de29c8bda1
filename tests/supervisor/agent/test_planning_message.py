from tests.supervisor.agent.tools.using import bash
from tests.supervisor.driving import conversation


async def test_a_planning_model_is_told_where_it_can_try_a_build(here):
    here.write("a", "old\n")
    async with conversation(here, "--plan") as talk:
        tried = await talk.do(bash("cp a $TMPDIR/copy && echo new >> $TMPDIR/copy && cat $TMPDIR/copy"))
    assert tried.output == "old\nnew\n"
    assert "on a copy in $TMPDIR" in f"{talk.system} {talk.messages}"
