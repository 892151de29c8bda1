"""Undo and redo over random turns, mixed with a person's edits. MOH_UNDO_SEEDS=200 tries more.

Starting moh takes longer than a turn's changes, so each project holds many plots: folders with a history of their own.
"""

import os
import random

import pytest

from tests.support import call, events
from tests.worker.programs.changes import KINDS, RENAMES, Changes
from tests.worker.shell import install
from tests.worker.undo.trees import differences, grow, seeds, snapshot

PLOTS, TURNS = 30, 3


class Person(Changes):
    """What a person writes is like nothing else, so it can be looked for."""

    def __init__(self, chance, top):
        super().__init__(chance, top, ["create", "overwrite", "append", "stealth", "save", "remove", "chmod", "mkdir"])

    def _write(self, path, mode):
        with open(path, mode) as file:
            file.write(self.chance.randbytes(30))

    def chmod(self):
        os.chmod(self._file(), 0o604)


class Plot:
    def __init__(self, chance, top, has_person):
        self.chance, self.top, self.name = chance, top, top.name
        self.person = Person(chance, top) if has_person else None
        self.kinds = chance.sample(KINDS, chance.randint(3, 12))  # Few kinds meet each other more often.
        self.renames = bool(set(self.kinds) & {*RENAMES, "save"})
        self.story = []
        grow(chance, top)
        (top / "notes").write_text("first\n")

    def let_the_person_work(self):
        if self.person and self.chance.random() < 0.4:
            self.story += [f"person: {self.person.make()}" for _ in range(self.chance.randint(1, 3))]

    def check(self, goal, expected, found, result, printed):
        """Moh left `expected`, now met `found`, and was to make `goal` of it."""
        left = [line for line in printed.splitlines() if line.startswith(f"  left    {self.name}/")]
        story = "\n".join([self.name, *self.story, *left])
        theirs = differences(expected, found)
        if not theirs:
            assert not differences(goal, result), story
            assert not left or self.person, story
            return
        for name in theirs.keys() & found.keys():
            if found[name].content is not None:
                places = result.values() if self.renames else [result[name]] if name in result else []
                kept = [entry for entry in places if entry.content == found[name].content]
                assert kept, f"{name} is lost\n{story}"
                is_same_mode = name in expected and expected[name].mode == found[name].mode
                assert is_same_mode or found[name].mode != "-rw----r--" or found[name] in kept, (
                    f"{name} lost its mode\n{story}"
                )
        if not self.renames:
            for name in differences(goal, result):
                assert any(_related(name, other) for other in theirs), f"{name} was not taken back\n{story}"
                is_exempt = expected.get(name) == goal.get(name) or name not in result or result[name] != found[name]
                assert left or is_exempt, f"{name} was left, and not named\n{story}"


def _related(one, other):
    return (one + b"/").startswith(other + b"/") or (other + b"/").startswith(one + b"/")


class Project:
    def __init__(self, place, seed, with_person):
        self.place, self.chance = place, random.Random(seed)
        self.program = install(place, "changes.py")
        self.plots = [
            Plot(random.Random(f"{seed} {number}"), place.project / f"p{number}", with_person and number % 3)
            for number in range(PLOTS)
        ]
        for plot in self.plots[::5]:
            os.link(plot.top / "notes", place.outside / plot.name)

    def states(self):
        return [snapshot(plot.top) for plot in self.plots]

    def let_the_person_work(self):
        for plot in self.plots:
            plot.let_the_person_work()

    def _command(self):
        plots = " ".join(f"{plot.name}={','.join(plot.kinds)}" for plot in self.plots)
        return call("bash", command=f"{self.program} {self.chance.random()} 4 {plots} >>story 2>/dev/null")

    def turn(self):
        """Returns the states before and after it."""
        before, (one, other) = self.states(), self.chance.sample(self.plots, 2)
        tools = [
            call("write", path=f"{one.name}/{self.chance.choice(['notes', 'a', 'a/b/new'])}", content="written\n"),
            call("edit", path=f"{other.name}/notes", oldText="first", newText="first, edited"),
        ]
        done = self.place.run(
            [self._command(), *tools, self._command()], "--allow=bash", "--allow=write", "--allow=edit"
        )
        assert [event["exitCode"] for event in events(done, "tool_result")[::3]] == [0, 0], done.stdout + done.stderr
        story = self.place.project / "story"
        for plot in self.plots:
            lines = story.read_text().splitlines()
            plot.story += ["turn", *(line for line in lines if line.startswith(f"{plot.name} "))]
        story.unlink()
        return before, self.states()

    def reverse(self, command, goals, expected):
        self.let_the_person_work()
        found, outside = self.states(), snapshot(self.place.outside)
        done = self.place.moh(command)
        assert done.returncode == int("\n  left " in done.stdout) and done.stdout, done.stdout + done.stderr
        assert snapshot(self.place.outside) == outside
        results = self.states()
        for plot, *states in zip(self.plots, goals, expected, found, results, strict=True):
            plot.story.append(command)
            plot.check(*states, done.stdout)
        return found, results


@pytest.mark.parametrize("seed", seeds("MOH_UNDO_SEEDS", 2))
def test_each_state_comes_back_and_no_edit_is_lost(anywhere, seed):
    project = Project(anywhere, f"{seed} {anywhere.machine}", with_person=seed % 4 != 0)
    standing, undone = [], []
    for _ in range(TURNS):
        project.let_the_person_work()
        standing.append(project.turn())
    for command in ["undo", "redo", *["undo"] * TURNS, *["redo"] * TURNS, "undo"]:
        source, sink = (standing, undone) if command == "undo" else (undone, standing)
        sink.append(project.reverse(command, *source.pop()))
