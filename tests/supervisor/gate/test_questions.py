import os
import random

import trio

from moh.policy.verdicts import Level
from moh.supervisor.gate.client import Always, Edited, No, Once
from tests.supervisor.agent.tools.using import bash, edit, grep, read, write
from tests.supervisor.driving import conversation


async def test_a_write_outside_is_asked_each_time_happens_and_widens_nothing(here):
    out = here.outside
    ways = [
        (write(out / "new/a", "1\n"), "new/a", "1\n"),
        (write(out / "new/a", "2\n"), "new/a", "2\n"),
        (edit(out / "new/a", "2", "3"), "new/a", "3\n"),
        (bash(f"echo 4 > {out}/b"), "b", "4\n"),
        (bash(f"echo 5 >> {out}/b"), "b", "4\n5\n"),
        (bash(f"echo 6 | tee {out}/c", paths=[f"{out}/c"]), "c", "6\n"),
        (bash(f"mkdir -p {out}/d/e && cp {out}/c {out}/d/e", paths=[str(out)]), "d/e/c", "6\n"),
    ]
    async with conversation(here, "--auto-accept") as talk:
        assert (await talk.do(ways[0][0], No())).status == "refused"
        assert not os.listdir(out)
        for call, name, content in ways:
            result = await talk.do(call, Always())
            assert result.status == "ok", result.output
            assert talk.questions[0].always == ()
            assert (out / name).read_text() == content
        later = await talk.do(bash(f"rm {out}/b; touch {out}/later"))
        beside = await talk.do(bash(f"touch {out}/beside; echo 7 > {out}/b"), Once())
    assert "outside the sandbox's fence" in later.output
    assert "outside the sandbox's fence" in beside.output
    assert sorted(os.listdir(out)) == ["b", "c", "d", "new"]


async def test_protected_files_are_treated_alike(here):
    hook = here.project / ".git/hooks/pre-commit"
    async with conversation(here, "--allow", "bash", "--allow", "write") as talk:
        for call in (
            write("moh.json", "{}"),
            write("moh.json", "{ }"),
            write(hook, "a\n"),
            edit(hook, "a", "b"),
            bash(f"echo c >> {hook}"),
            bash("git config demo.key yes", paths=[".git/config"]),
        ):
            result = await talk.do(call, Always())
            assert result.status == "ok", result.output
            assert talk.questions[0].always == ()
        for command, effect in (("git config demo.key no", "change .git/config"), (f"rm {hook}", "change .git/hooks/")):
            later = await talk.do(bash(command), No())
            assert [(each.effect, each.always) for each in talk.questions] == [(effect, ())]
            assert later.status == "refused" and "protected" in later.output
    assert (hook.read_text(), here.host("git config demo.key")) == ("b\nc\n", "yes\n")
    assert (here.project / "moh.json").read_text() == "{ }"


async def test_what_lies_outside_is_learnt_only_after_a_yes(here):
    (secret := here.home / "notes").write_text("word\n")
    async with conversation(here) as talk:
        wrong_guess = await talk.do(edit(secret, "other", "x"), No())
        assert "will fail" in talk.questions[0].detail
        assert wrong_guess.output == (await talk.do(edit(secret, "word", "x"), No())).output
        assert (await talk.do(read("~/notes"), Once())).output == "1\tword"
        assert talk.questions[0].resolved == str(secret)
        assert (await talk.do(grep("word", path="~/notes"), Once())).output == f"{secret}:1:word"


async def test_always_comes_back_on_resume_and_the_level_and_flags_do_not(here):
    async with conversation(here, "--allow", "bash:pwd") as talk:
        await talk.do(bash("git status"), Always())
        assert talk.questions[0].always == ("bash:git status",)
        assert (await talk.do(bash("git status -s"))).status == "ok"
        await talk.do(write("src/a", ""), Always())
        await talk.do(bash("date"), Once())
        await talk.do(bash("date"), No())
        await talk.do(bash("uname"), Always())
        await talk.engine.set_level(Level.AUTO_ACCEPT)
    (log,) = here.moh_home.rglob("*.jsonl")
    log.write_text(log.read_text().replace('["bash:uname"]', '["bsh:uname"]'))
    async with conversation(here, resume="") as talk:
        assert "left out: bad rule 'bsh:uname'" in talk.events[-1].text
        assert talk.engine.level is Level.NORMAL
        assert (await talk.do(bash("git status"))).status == (await talk.do(write("src/b", ""))).status == "ok"
        await talk.do(bash("pwd"), No())
    async with conversation(here) as talk:
        await talk.do(bash("git status"), No())


async def test_an_edited_action_passes_the_gate_again(here):
    async with conversation(here, "--allow", "bash:echo", "--deny", "bash:touch") as talk:
        allowed = await talk.do(bash("mkdir a"), Edited("echo mine"))
        assert talk.questions[0].editable == "mkdir a"
        denied = await talk.do(bash("mkdir a"), Edited("touch b"))
        await talk.do(write("c", "model\n"), Edited("person\n"), Once())
        assert "+person\n" in talk.questions[1].diff
        await talk.do(edit("c", "person", "model"), Edited("again"), Once())
    assert allowed.output.startswith("mine\n[The person edited this call")
    assert "echo mine" in allowed.output
    assert denied.status == "refused"
    assert sorted(os.listdir(here.project)) == [".git", "c"]
    assert (here.project / "c").read_text() == "again\n"


async def test_a_file_that_changed_after_its_diff_is_asked_about_again(here):
    file, other = here.write("a", "one\ntwo\n"), here.write("other", "one\n")

    def meanwhile(script):
        return lambda: here.host(script) or Once()

    async with conversation(here) as talk:
        await talk.do(edit("a", "one", "1"), meanwhile("echo three >> a"), Once())
        assert ["three" in question.diff for question in talk.questions] == [False, True]
        assert talk.questions[0].detail is None
        assert "the file changed" in talk.questions[1].detail
        assert file.read_text() == "1\ntwo\nthree\n"
        await talk.do(write("new", "model\n"), meanwhile("echo mine > new"), No())
        assert "-mine\n" in talk.questions[1].diff
        await talk.do(write("a", "x"), meanwhile("ln -sf other a"), No())
        assert talk.questions[1].resolved == str(other)
    assert ((here.project / "new").read_text(), other.read_text()) == ("mine\n", "one\n")


async def test_overwriting_a_file_that_cannot_be_read_is_not_shown_as_creating_it(here):
    secret = here.write("a.key", "secret\n")
    async with conversation(here, "--deny", "read:*.key") as talk:
        result = await talk.do(write("a.key", "new\n"), Once())
        assert "will be lost" in talk.questions[0].detail
        assert "secret" not in talk.questions[0].diff
        assert (result.output, secret.read_text()) == (f"Wrote 4 bytes to {secret}", "new\n")
        await talk.do(write("b.key", "new\n"), No())
        assert talk.questions[0].detail is None


async def test_the_diff_that_is_shown_is_the_change(here):
    """git applies it, and only at the very lines that it names."""
    chance, file = random.Random(1), here.project / "a"
    async with conversation(here) as talk:
        for _ in range(60):
            old = "".join(chance.choices(["a\n", "b\n", "\n", "c", "d\r\n"], k=chance.randrange(40)))
            start, end = sorted(chance.randrange(len(old) + 1) for _ in range(2))
            new = old[:start] + chance.choice(["x", "x\n", "\nx"]) + old[end:]
            file.write_bytes(old.encode())
            await talk.do(write("a", new), No())
            diff = talk.questions[0].diff.replace(str(file), "a").encode()
            apply = ["git", "apply", "-vp0", "--unidiff-zero"]
            applied = await trio.run_process(apply, stdin=diff, cwd=here.project, capture_stderr=True)
            assert (file.read_bytes(), b"offset" in applied.stderr) == (new.encode(), False), (old, diff)


async def test_paths_can_ask_for_reading_alone(here):
    (data := here.outside / "data").write_text("held\n")
    async with conversation(here, "--auto-accept") as talk:
        result = await talk.do(bash(f"cat {data}; rm {data}", paths=[f"read:{here.outside}"]), Once())
        assert (
            str(talk.questions[0].action) == f"read:{here.outside}" and "may read the path" in talk.questions[0].detail
        )
        assert result.output.startswith("held\n") and data.exists()
        assert "held" not in (await talk.do(bash(f"cat {data}"))).output


async def test_a_search_of_what_a_rule_asks_about_is_not_put_to_the_person(here):
    """It would skip those files after a yes too."""
    here.write("notes/a", "words")
    here.configure(permissions={"ask": ["read:notes"]})
    async with conversation(here) as talk:
        for path in ("notes", "notes/a"):
            assert "`read:notes` asks about. Use the read tool" in (await talk.do(grep("w", path=path))).output
        assert "words" in (await talk.do(read("notes/a"), Once())).output
