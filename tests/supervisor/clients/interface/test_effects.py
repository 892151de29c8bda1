"""The keys `i` and `s`, and questions about effects, in the real program on a real terminal."""

import json

from tests.supervisor.clients.interface.terminal import ctrl, paste
from tests.supervisor.clients.interface.test_going_back import rewind
from tests.supervisor.clients.interface.test_prompt import bash, results
from tests.support import call

FIX = "print('looked', flush=True)\nopen('src/a.py', 'w').write('fixed')\nopen('other', 'w')\n"


def saved(place):
    return [row["rule"] for row in json.loads(place.moh("rules", "--json").stdout) if row["source"] == "saved"]


def test_a_task_with_i_and_s(place, start):
    source = place.write("src/a.py", "broken")
    place.write("fix.py", FIX)
    place.record(bash("grep -rn broken src | head"), bash("wc -c src/a.py"), *[bash("python3 fix.py")] * 2)
    terminal = start(columns=100, lines=40)
    terminal.say("go")
    terminal.answer("i", to="i adds  inspect  any command runs")
    terminal.asked("`python3 fix.py` wants to change src/a.py\n\n$ python3 fix.py\n")
    assert "a yes approves the whole command, but protected files and ask rules" in terminal.prompt
    assert not any(key in terminal.prompt for key in ("[e]", "[i]"))
    terminal.answer("n")
    terminal.see("✕ ended `python3 fix.py` when it tried to change src/a.py · the person said no\n  │ looked")
    assert source.read_text() == "broken"
    terminal.answer("s", to="s saves the same and inspect  for this project")
    terminal.finished()

    assert [status for status, _ in results(terminal)] == ["ok", "ok", "refused", "ok"]
    assert (source.read_text(), (place.project / "other").exists()) == ("fixed", True)
    [event] = terminal.events("rules_saved")
    assert saved(place) == event["rules"] == ["write:src/**", "inspect"]
    assert "ctrl+s" not in terminal.text
    assert "✕ ended `python3 fix.py` when it tried to change src/a.py" in place.moh("sessions", "go").stdout
    terminal.say("/rules")
    terminal.see("allow  inspect  (saved)")
    assert "(conversation)" not in terminal.text
    assert place.moh("exec", "--", "echo again > src/a.py").returncode == 0


def test_ctrl_s_saves_inspect_straight_after_i(place, start):
    terminal = start()
    terminal.send(ctrl("s"))
    terminal.say("!echo one")
    terminal.answer("i")
    terminal.see("│ one")
    terminal.see("ctrl+s saves inspect for this project")
    assert saved(place) == []
    terminal.send(ctrl("s"))
    terminal.see("+ saved for this project: inspect")
    assert saved(place) == ["inspect"]
    terminal.say("/new")
    terminal.say("!echo two")
    terminal.see("│ two")


def test_i_and_s_have_the_safeguards_of_y(place, start):
    place.record(bash("\n".join(f"touch file{number}" for number in range(60))))
    terminal = start()
    terminal.say("go")
    terminal.asked("more rows")
    for key in "is":
        assert not terminal.cell(f"[{key}]").reverse
        before = terminal.prompt
        terminal.send(key)
        terminal.until(lambda before=before: terminal.prompt != before)
    terminal.send("is it" + paste("i") + paste("s"))
    terminal.see("is itis")
    terminal.asked()
    assert not terminal.answers()


def test_a_site_is_not_saved_and_a_failed_save_is_told(place, start):
    place.configure(permissions={"ask": ["fetch"]})
    place.record(call("fetch", url="http://site.test/"), call("write", path="src/a", content=""))
    terminal = start()
    (place.moh_home / "state" / "rules").write_text("in the way")
    terminal.say("go")
    terminal.asked("a adds  fetch:")
    assert "[s]" not in terminal.prompt
    terminal.answer("n")
    terminal.answer("s", to="src/a")
    terminal.finished()
    assert "will last only for this conversation" in terminal.everything
    assert (place.project / "src/a").exists()
    assert not terminal.events("rules_saved")


def test_a_job_asks_between_turns_and_an_ended_command_asks_no_more(place, start):
    job = "until [ -e go ]; do sleep 0.02; done\ntouch late"
    place.record(bash(job, background=True))
    terminal = start("--allow=inspect")
    terminal.say("go")
    terminal.finished()
    place.write("go", "")
    terminal.asked("`until [ -e go ]; do sleep 0.02; done …` wants to create late")
    assert "2 │ touch late" in terminal.prompt
    assert "background job" in terminal.prompt
    terminal.answer("n")
    terminal.see("✕ ended `until")

    terminal.say("!touch never & until [ -e stop ]; do sleep 0.02; done; kill -9 $!; wait")
    terminal.asked("wants to create never")
    place.write("stop", "")
    terminal.until(lambda: not terminal.prompt and "esc interrupts" not in terminal.text)

    terminal.say("!touch interrupted")
    terminal.asked("wants to create interrupted")
    terminal.send(ctrl("c"))
    terminal.finished(2)
    assert sorted(path.name for path in place.project.iterdir()) == [".git", "go", "stop"]


def test_a_rewind_keeps_what_was_saved(place, start):
    place.record(call("write", path="src/a", content=""))
    terminal = start()
    terminal.say("go")
    terminal.answer("s")
    terminal.finished()
    rewind(terminal, "go", "conversation")
    terminal.see("the conversation is back to before")
    assert "rules dropped" not in terminal.text
    terminal.say(ctrl("u") + "/rules")
    terminal.see("allow  write:src/**  (saved)")


def test_a_no_to_a_secret_file_is_told_once_and_the_model_hears_why(place, start):
    place.write(".env", "A=hunter2")
    place.record(call("bash", command="cat .env; true"))
    terminal = start("--allow", "bash", columns=200)
    terminal.say("go")
    terminal.asked("read .env")
    terminal.say("\tuse the sample")
    terminal.finished()
    [refusal] = [row for row in terminal.rows if row.startswith("✕")]
    assert refusal.startswith(f"✕ denied read · {place.project}/.env · the person said no")
    [result] = terminal.events("tool_result")
    assert "use the sample" in result["output"] and "Permission denied" in result["output"]
    assert "person's yes" not in terminal.everything + result["output"]
