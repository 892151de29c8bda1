import os
import socket
from types import SimpleNamespace

import pytest
from msgspec import json

from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jail import Jail, JailContext
from moh.supervisor.sandbox.runner import start_runner
from moh.worker.protocol import frames
from moh.worker.protocol.control import BlockReport, Dial, Ready, Report, RunnerStarted, StartRunner
from moh.worker.protocol.frames import BadFrame, Unframer, frame
from moh.worker.protocol.steps import Exited, StepReply, Text
from tests.fuzzing import rounds

MESSAGES = [Exited(1, False), Text("é\u2028" * 40), Dial(1, None, "a", 80, "::1", (4,)), BlockReport(3, "what", "how")]
DECODER = json.Decoder(StepReply | Report)


def unframe(stream, rng):
    unframer, messages, at = Unframer(DECODER), [], 0
    while at < len(stream):
        size = rng.randint(1, min(unframer.wanted(), 64))
        messages += filter(None, [unframer.feed(stream[at : at + size])])
        at += size
    return messages


def test_frames_survive_any_cutting_and_damage_gives_only_bad_frame():
    refused = 0
    for rng in rounds(1000):
        messages = rng.choices(MESSAGES, k=3)
        stream = bytearray(b"".join(map(frame, messages)))
        assert unframe(stream, rng) == messages
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(stream))
            stream[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(2), b"[" * 50, b"\\ud800", b"9" * 30, b""])
        try:
            assert all(isinstance(message, StepReply | Report) for message in unframe(stream, rng))
        except BadFrame:
            refused += 1
    assert refused


def test_an_oversized_frame_is_refused_by_its_header():
    with pytest.raises(BadFrame):
        Unframer(DECODER).feed((frames.MAX_FRAME + 1).to_bytes(4))


@pytest.mark.parametrize(
    ("on_runner", "data"),
    [
        (True, b"\0\0\0\2{]"),
        (True, frame(Text("not an exit"))),
        (False, frame(RunnerStarted(2)) * 2),
        (False, b"\xff" * 4),
    ],
)
async def test_a_malformed_or_out_of_turn_message_ends_the_worker(nursery, on_runner, data):
    ours, worker = socket.socketpair()
    stand_in = SimpleNamespace(
        control=ours.detach(), pid=os.getpid(), errors=os.memfd_create("errors"), reap=lambda: None
    )
    jail = Jail(None, stand_in, JailContext(None, None, None, Redactor(), nursery), None)
    frames.send(worker, Ready(False, 1, frozenset()))
    await jail.started()
    runner = await start_runner(jail, Step(None))
    _, (channel, *_) = frames.receive(worker, json.Decoder(StartRunner))
    os.write(channel if on_runner else worker.fileno(), data)
    if on_runner:
        with pytest.raises(WorkerLost):
            await runner.receive(Exited)
    jail.drain_reports()
    assert not jail.alive
    assert worker.recv(1) == b""
