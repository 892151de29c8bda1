"""Whole turns, with the real tools and the saved log, against a service on loopback."""

import json

import pytest
from PIL import Image

from tests.supervisor.driving import conversation
from tests.supervisor.providers.service import error, good
from tests.supervisor.providers.streams import STREAMS

JPEG, PNG = "/9j/", "iVBOR"  # How each begins in base64.


@pytest.mark.parametrize("kind", STREAMS)
async def test_a_refused_image_costs_no_request_after_a_resume(kind, here, serve):
    def answer(sent):
        text = json.dumps(sent)
        if JPEG in text:
            return error(400, "Could not process image")
        reads = [(f"call_{name}", "read", json.dumps({"path": f"a.{name}"})) for name in ("png", "jpg")]
        return good(kind, calls=() if "call_png" in text else reads)

    for name in ("a.png", "a.jpg"):
        Image.new("RGB", (8, 8)).save(f"{here.project}/{name}")
    service = await serve(answer)
    here.configure(provider="a/m", endpoints=[{"name": "a", "type": kind, "baseUrl": service.url}])
    async with conversation(here) as talk:
        talk.engine.use_model("a/m")
        assert await talk.engine.turn("look", 50)
    asked = len(service.requests)
    async with conversation(here, resume="") as talk:
        talk.engine.use_model("a/m")
        assert await talk.engine.turn("again", 50)
    (resumed,) = (json.dumps(each.body) for each in service.requests[asked:])
    assert PNG in resumed and "the service refused it" in resumed
