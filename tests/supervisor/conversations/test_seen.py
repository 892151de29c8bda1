from moh.supervisor.conversations.events import AssistantMessage, Compaction
from moh.supervisor.conversations.seen import Seen
from moh.worker.protocol.steps import Excerpt


def test_a_compaction_takes_every_file_out_of_view():
    seen = Seen()
    seen.wrote("/written", "1")
    seen.read("/read", Excerpt("", 1, None, "2"))
    seen.follow(AssistantMessage(""))
    assert (seen.version("/written"), seen.version("/read")) == ("1", "2")
    seen.read("/late", Excerpt("", 1, None, "3"))
    seen.read("/paged", Excerpt("", 1, 5, "4"))
    seen.follow(Compaction("", 0))
    seen.read("/paged", Excerpt("", 5, None, "4"))
    seen.follow(AssistantMessage(""))
    assert {seen.version(path) for path in ("/written", "/read", "/late", "/paged")} == {None}
