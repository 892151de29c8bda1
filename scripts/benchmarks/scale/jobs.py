"""Waiting for a job to print a text, or to listen on a port."""

from scripts.benchmarks.scale.clients import ALLOW
from scripts.benchmarks.scale.turns import COLOURED, Turn, printing, timed
from tests.support import call

_SERVER = """\
import socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
time.sleep(60)
"""
_PORT = 8100
_DELAY = 0.1  # Seconds, so that the job is not ready before the wait begins.


def _job(command):
    """Left behind by its shell. With `background`, the start's wait of a second would hide the timed one."""
    return call("bash", command=f"(sleep {_DELAY}; {command}) &")


def _text(place, megabytes):
    job = _job(f"{printing(place, COLOURED, megabytes)}; echo Ready; sleep 60")
    return timed(place, Turn([job, call("job", action="read", id=1, text="Ready")], 2, says="Ready"))


def _texts(place, count):
    replies = []
    for n in range(1, count + 1):
        replies += _job(f"echo Ready {n}; sleep 60"), call("job", action="read", id=n, text=f"Ready {n}")
    return timed(place, Turn(replies, 2 * count, says=f"Ready {count}"))


def _ports(place, servers=1, processes=0):
    place.write("server.py", _SERVER)
    replies = []
    for n in range(1, servers + 1):
        job = _job(f"for _ in $(seq {processes}); do sleep 60 & done; python3 -S server.py {_PORT + n}")
        replies += job, call("job", action="read", id=n, port=_PORT + n)
    allow = *ALLOW, *(f"--allow=net:localhost:{_PORT + n}" for n in range(1, servers + 1))  # Or each is a question.
    return timed(place, Turn(replies, 2 * servers, allow=allow, says=f"Port {_PORT + servers} is listening"))


FEATURES = {
    "a job's text after {:,} MB": (_text, 2),
    "the texts of {:,} jobs": (_texts, 2),
    "the ports of {:,} jobs": (_ports, 2),
    "the port of a job of {:,} processes": (lambda place, count: _ports(place, processes=count), 10),
}
