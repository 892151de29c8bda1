from moh.supervisor.gate.client import No, Once
from tests.supervisor.agent.tools.using import bash, edit, grep, read
from tests.supervisor.driving import conversation


async def test_a_tool_reads_a_secret_file_only_after_a_yes_that_cannot_be_saved(here):
    here.write(".env", "A=hunter2\n")
    async with conversation(here, "--allow=bash") as person:
        for call in (read(".env"), grep("A", path=".env"), bash("cat < .env"), bash("cat .env")):
            assert "hunter2" in (await person.do(call, Once())).output
            assert person.questions[0].always == ("read:.env",) and not person.questions[0].saves
        assert (await person.do(edit(".env", "absent", "x"), No())).status == "refused"
        await person.do(edit(".env", "A=", "B="), Once(), Once())
        assert person.questions[0].diff is None and "+B=hunter2" in person.questions[1].diff
        assert "hunter2" not in (await person.do(read(".env"), No())).output
