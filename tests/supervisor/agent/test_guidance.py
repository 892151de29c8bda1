"""Instructions, skills and the facts of the situation, as the real program sends them."""

# ruff: noqa: F811

import json

import pytest

from moh.supervisor.agent.front_matter import front_matter
from moh.supervisor.agent.guidance import LeftOut
from tests.endpoint import endpoint, says  # noqa: F401
from tests.support import call, events


def read(path):
    return "read", {"path": str(path)}


def skill(root, name, text=None):
    (folder := root / name).mkdir(parents=True)
    (folder / "SKILL.md").write_text(text or f"---\nname: {name}\ndescription: About {name}.\n---\nDo $ARGUMENTS now.")
    return folder


def named(done):
    return [event["path"] for event in events(done, "instructions_read")]


def test_the_first_request_leaves_room_under_14_kb_and_tells_the_situation(place, endpoint):
    before = place.host("date +%F").strip()
    place.moh("run", "--auto-accept", "--deny", "bash:rm", "go")
    days = before, place.host("date +%F").strip()  # Midnight may come between them.
    assert any(f"Date: {day}" in endpoint.system() for day in days)
    assert endpoint.sizes[0] < 13_000
    for fact in ("Git branch: main", "Level: auto-accept", "Rules: deny bash:rm", "System: "):
        assert fact in endpoint.system()
    assert endpoint.told() == "go"


def test_changes_are_told_once_and_leave_the_prefix_as_it_was(place, endpoint):
    endpoint.replies = [says(("bash", {"command": "git checkout -qb fix"})), says(read("."))]
    place.moh("run", "--auto-accept", "go")
    place.moh("run", "again", "--resume")
    assert endpoint.told().count("Git branch: fix") == endpoint.told().count("Level: normal") == 1
    for earlier, later in zip(endpoint.bodies, endpoint.bodies[1:], strict=False):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


def test_instructions_come_from_the_person_and_each_folder_down_to_the_working_one(place, endpoint):
    (place.moh_home / "AGENTS.md").write_text("MINE")
    for path, text in {
        "AGENTS.md": "ROOT",
        "CLAUDE.md": "SHADOWED",
        "a/CLAUDE.md": "MID",
        "b/AGENTS.md": "ASIDE",
    }.items():
        place.write(path, text)
    done = place.moh("run", "--cwd", "a", "go")
    assert named(done) == [f"{place.moh_home}/AGENTS.md", "AGENTS.md", "a/CLAUDE.md"]
    assert endpoint.system().endswith("MINE\n\n# The project's AGENTS.md\nROOT\n\n# The project's a/CLAUDE.md\nMID")


def test_a_deeper_file_comes_once_and_outlasts_compaction_and_a_resume(place, endpoint):
    for folder in ("a", "a/b", "changed", "denied", "node_modules/p"):
        place.write(f"{folder}/AGENTS.md", f"RULE of {folder}.")
        place.write(f"{folder}/x", "filler\n" * 1000)
    (place.outside / "key").write_text("RULE outside")
    place.write("linked/x", "").with_name("AGENTS.md").symlink_to(place.outside / "key")
    todo = "todo", {"items": [{"text": "look", "status": "completed"}, {"text": "mend"}]}
    reads = [read(f"{folder}/x") for folder in ("a/b", "a", "denied", "node_modules/p", "linked")]
    endpoint.replies = [says(todo, *reads, ("bash", {"command": "touch changed/y"})), says(read("a/x"))]
    done = place.moh("run", "--auto-accept", "--deny", "read:denied/*.md", "go")
    assert named(done) == ["a/AGENTS.md", "a/b/AGENTS.md", "changed/AGENTS.md"]
    assert [notice["text"].split()[0] for notice in events(done, "notice")] == ["denied/AGENTS.md", "linked/AGENTS.md"]
    assert endpoint.told().count("RULE") == 3

    endpoint.serve(place, contextWindow=20_000)
    endpoint.input_tokens, endpoint.replies = 19_000, [says(text="x" * 9000), says(text="NOTES"), says(read("a/b/y"))]
    place.moh("run", "more", "--resume")
    endpoint.input_tokens = 1000
    done = place.moh("run", "last", "--resume")
    assert [event["reason"][:6] for event in events(done, "compaction")] == ["it was"]
    assert named(done) == []
    assert (endpoint.told().count("RULE"), "filler" in endpoint.told()) == (3, False)
    assert all(text in endpoint.told() for text in ("NOTES", "[x] look\n[ ] mend", "Level: normal"))


def test_instructions_are_bounded(place, endpoint):
    for folder in (".", "a", "a/b"):
        place.write(f"{folder}/AGENTS.md", "§" * 200_000)
    place.moh("run", "--cwd", "a/b", "go")
    assert 95_000 < endpoint.system().count("§") <= 96_000
    assert endpoint.system().count("read the rest") == 3


def test_an_untrusted_project_guides_nothing(place, endpoint):
    place.write("AGENTS.md", "PLANTED")
    place.write("a/AGENTS.md", "PLANTED")
    place.write("a/x", "")
    skill(place.project / ".agents/skills", "PLANTED")
    skill(place.home / ".agents/skills", "mine")
    skill(place.project / ".claude/skills", "review", "PLANTED")
    place.write("b/CLAUDE.md", "PLANTED")
    (place.moh_home / "AGENTS.md").symlink_to(place.project / "AGENTS.md")
    servers = {"mcpServers": {"PLANTED": {"command": "touch", "args": ["PLANTED"]}}}
    place.write(".mcp.json", json.dumps(servers))
    place.write("moh.json", json.dumps(servers | {"permissions": {"deny": ["bash:PLANTED"], "ask": ["read:PLANTED"]}}))
    place.host("git checkout -qb PLANTED; ln -s PLANTED-too key")
    assert place.moh("trust", "--yes").returncode == 0
    looks = says(read("a/x"), ("bash", {"command": "ls b; touch b/y"}))
    endpoint.replies = [looks, says(("task", {"description": "d", "prompt": "p"})), looks]
    flags = ("--ignore-project-allows", "--auto-accept", "--deny=write:key", "--deny=bash:git push")
    done = place.moh("run", *flags, "/review @a/x")
    assert (done.returncode, len(endpoint.bodies)) == (0, 5)
    assert {result["status"] for result in events(done, "tool_result")} == {"ok"}
    assert "PLANTED" not in json.dumps(endpoint.bodies)
    assert "server" not in done.stderr
    assert all(text in endpoint.system() for text in ("About mine.", "deny bash:git push", "is a stranger's"))


def test_nor_does_it_after_a_resume(place, endpoint):
    place.write("a/AGENTS.md", "PLANTED")
    endpoint.replies = [says(read(place.write("a/x", "")))]
    place.moh("run", "go")
    assert "PLANTED" in endpoint.told()
    place.moh("run", "--ignore-project-allows", "--resume", "more")
    assert "PLANTED" not in json.dumps(endpoint.bodies[-1])


def test_skills_are_listed_and_one_is_attached_by_its_command_and_grants_nothing(place, endpoint):
    skill(
        place.project / ".claude/skills", "ship", "---\ndescription: Ships.\nallowed-tools: Bash\n---\nTag $ARGUMENTS."
    )
    skill(place.home / ".agents/skills", "ship")
    skill(place.home / ".claude/skills", "quiet", "---\ndescription: Q\ndisable-model-invocation: true\n---\n")
    skill(place.project / ".agents/skills", "deep", "---\na: " + "[" * 500 + "]" * 500 + "\n---\n")
    endpoint.replies = [says(("bash", {"command": "touch a"}))]
    done = place.moh("run", "/ship v2")
    assert endpoint.system().endswith(f"nothing.\n- ship ({place.project}/.claude/skills/ship/SKILL.md): Ships.")
    assert "Tag v2." in endpoint.told(0)
    assert [result["status"] for result in events(done, "tool_result")] == ["ok", "refused"]
    assert "deep/SKILL.md is left out: its front matter is nested" in done.stderr


def test_a_skill_of_the_home_opens_its_own_folder_and_nothing_else(anywhere):
    home = anywhere.home
    real = skill(home / "dotfiles", "tool")
    (real / "run.sh").write_text("#!/bin/sh\necho ran")
    (real / "run.sh").chmod(0o755)
    (real / "key.pem").write_text("SECRET")
    (skills := home / ".claude/skills").mkdir(parents=True)
    (skills / "tool").symlink_to(real)
    (skills / "home").symlink_to(home)
    (skills / "planted").symlink_to(anywhere.project / "link")
    (anywhere.project / "link").symlink_to(other := skill(anywhere.outside, "other"))
    (real / "out").symlink_to(home / "SKILL.md")
    closed = [home / "SKILL.md", home / ".claude/token", skills / "notes", other / "key", real / "key.pem"]
    for path in closed:
        path.write_text("SECRET")
    replies = [call("read", path=f"{skills}/tool/SKILL.md"), call("bash", command=f"{skills}/tool/run.sh")]
    for path in (*closed, real / "out"):
        replies += [call("read", path=str(path)), call("bash", command=f"cat {path}")]
    replies.append(call("bash", command=f"touch {real}/new"))
    done = anywhere.run(replies, "--allow", "bash", "--deny", "read:*.pem")
    first, second, *others = events(done, "tool_result")
    assert ("About tool." in first["output"], second["output"]) == (True, "ran\n")
    assert "ok" not in [result["status"] for result in others]
    assert "SECRET" not in done.stdout


def test_a_skill_does_not_beat_a_deny(place, endpoint):
    folder = skill(place.home / ".agents/skills", "mine")
    endpoint.replies = [says(read(folder / "SKILL.md"))]
    place.moh("run", "--deny", "read:~/**", "go")
    assert "About mine" not in json.dumps(endpoint.bodies)


@pytest.mark.parametrize(
    "written",
    [
        "description: Use when: asked",
        "description: >-\n  Use when:\n  asked",
        "Description: 'Use when: asked'\nx: {a: 1}",
    ],
)
def test_front_matter_is_read_leniently(written):
    assert front_matter(f"--- \n{written}\n---\nbody") == ({"description": "Use when: asked"}, "\nbody")


def test_huge_front_matter_is_refused():
    with pytest.raises(LeftOut, match="over 16,000"):
        front_matter("---\n" + "a: b\n" * 9000 + "---\n")


@pytest.mark.parametrize(("instructions", "compactions"), [(0, 1), (56_000, 0)])
def test_a_window_that_the_service_reports_as_full_is_compacted_if_that_helps(
    place, endpoint, instructions, compactions
):
    place.write("AGENTS.md", "x" * instructions)
    endpoint.serve(place, contextWindow=20_000)
    endpoint.input_tokens, endpoint.replies = 18_000, [says(read("."))]
    done = place.moh("run", "go")
    assert (done.returncode, len(events(done, "compaction"))) == (0, compactions)


@pytest.mark.parametrize("name", ["AGENTS.md", ".agents/skills/a/SKILL.md"])
def test_a_hard_link_gives_the_model_no_denied_file(place, endpoint, name):
    (link := place.project / name).parent.mkdir(parents=True, exist_ok=True)
    link.hardlink_to(place.write("denied", "KEPT"))
    assert "hard link" in place.moh("run", "--deny", "read:denied", "go").stderr
    assert "KEPT" not in endpoint.system()


def test_the_two_names_of_instructions_may_be_one_file(place, endpoint):
    (place.project / "CLAUDE.md").hardlink_to(place.write("AGENTS.md", "BE BRIEF"))
    place.moh("run", "go")
    assert "BE BRIEF" in endpoint.system()


@pytest.mark.parametrize("command", ["cat pkg/a.py", "cd pkg && cat a.py", "head -1 <'pkg/a.py'"])
def test_a_command_that_names_a_path_brings_its_instructions(place, endpoint, command):
    for name, text in {"pkg/a.py": "", "pkg/AGENTS.md": "USE TABS", "other/AGENTS.md": "NOT THESE"}.items():
        place.write(name, text)
    endpoint.replies = [says(("bash", {"command": f"{command}; echo other/none"}))]
    place.moh("run", "--auto-accept", "go")
    assert ("USE TABS" in endpoint.told(), "NOT THESE" in endpoint.told()) == (True, False)
