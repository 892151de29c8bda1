"""Opening a long conversation, and compacting it."""

from contextlib import closing

from moh.supervisor.conversations.events import AssistantMessage, ModelCall
from scripts.benchmarks import conversations
from scripts.benchmarks.harness import now, run
from scripts.benchmarks.model import ScriptedModel
from scripts.benchmarks.scale.clients import CLIENTS, END, TrustingEditor, enter, logged, resumed
from tests.supervisor.conversations.samples import save
from tests.support import MOH

_TOKENS_A_STEP = 900


def _loading(place, steps):
    place.record()
    log = save(place.moh_home / "state", *conversations.conversation(steps), project=place.project)

    def through_acp():
        began = now()
        with closing(TrustingEditor(place)) as editor:
            editor.load(log.id)
            assert len(editor.received) > steps
            return now() - began

    return lambda: {"`moh acp`": through_acp(), "`moh sessions ID`": run(place, MOH, "sessions", log.id, says="ls").ms}


def _compacting(place, steps):
    # Without the service's counts, moh estimates how full the window is.
    events = [event for event in conversations.conversation(steps) if not isinstance(event, ModelCall)]

    def saved(*more):
        return save(place.moh_home / "state", *events, *more, project=place.project).id

    def compacted(ms):
        (compaction,) = logged(place, "compaction")
        assert compaction["summary"] == END and 0 < compaction["kept"] < steps, compaction
        return ms

    def times():
        with ScriptedModel([], last=END) as model:
            model.serve_to(place, contextWindow=steps * _TOKENS_A_STEP)
            ms = {name: compacted(client(place, "go", saved())) for name, client in CLIENTS.items()}
            with resumed(place, saved(AssistantMessage(END))) as terminal:
                return ms | {"`/compact`": compacted(enter(terminal, "/compact", "summarised earlier"))}

    return times


FEATURES = {"loading {:,} steps": (_loading, 200), "compacting {:,} steps": (_compacting, 200)}
