"""A command's server is for this user alone, and behaves as it does outside."""

import subprocess
import time

import pytest

from moh.worker.broker.network.addresses import endpoint, is_taken
from tests.support import before_hash
from tests.worker.broker.network.test_conversation import STRANGER, conversation
from tests.worker.shell import install

SERVER = """
import select, socket
listeners = [
    socket.create_server(("", 8001)),
    socket.create_server(("::", 8002), family=socket.AF_INET6, dualstack_ipv6=True),
    socket.create_server("\\0server", family=socket.AF_UNIX),
]
mailboxes = [socket.socket(family, socket.SOCK_DGRAM) for family in (socket.AF_INET, socket.AF_UNIX)]
mailboxes[0].bind(("127.0.0.1", 8003))
mailboxes[1].bind("\\0mailbox")
for listener in listeners:
    listener.setblocking(False)
heard = open("heard", "wb", buffering=0)
while True:
    for sock in select.select(listeners + mailboxes, [], [])[0]:
        try:
            connection = sock if sock in mailboxes else sock.accept()[0]
            heard.write(connection.recv(100))
            connection.send(b"served")
        except OSError:
            pass
"""
CLIENT = """
import socket, sys
word = sys.argv[1].encode() + b" "
inet, inet6, unix = socket.AF_INET, socket.AF_INET6, socket.AF_UNIX
for family, address in ((inet, ("127.0.0.1", 8003)), (unix, "\\0mailbox")):
    try:
        socket.socket(family, socket.SOCK_DGRAM).sendto(b"datagram ", address)
    except OSError:
        pass
streams = (inet, ("127.0.0.1", 8001)), (inet, ("127.0.0.1", 8002)), (inet6, ("::1", 8002)), (unix, "\\0server")
for family, address in streams:
    with socket.socket(family) as sock:
        try:
            sock.connect(address)
            sock.send(word)
            print(sys.argv[2] == "waits" and sock.recv(10) == b"served")
        except OSError:
            print(False)
"""


def visits(user, word, manner="waits"):
    argv = ["/usr/bin/python3", "-c", CLIENT, word, manner]
    return subprocess.run(argv, user=user, cwd="/", capture_output=True, text=True, check=True).stdout.count("True")


def test_no_other_user_reaches_a_server(net, anywhere):
    anywhere.write("server.py", SERVER)
    with conversation(anywhere) as person:
        person.runs("/usr/bin/python3 server.py & until [ -e heard ]; do sleep 0.02; done")
        for stranger in {STRANGER, 0} - {anywhere.machine.user or 0}:
            visits(stranger, "stranger", "closes")
            assert visits(stranger, "stranger") == 0
        served = 0 if anywhere.namespaces else 4  # There it takes a rule or a yes.
        assert visits(anywhere.machine.user, "person") == served
        assert person.runs("exec 3<>/dev/tcp/127.0.0.1/8001; echo command >&3; head -c 6 <&3") == "served"
    assert (anywhere.project / "heard").read_text().split() == ["person"] * served + ["command"]


@pytest.mark.parametrize("taking", ["socket.create_server(('', 8001))", "socket.socket().bind(('', 8001))"])
def test_the_host_gets_a_port_back_when_a_command_closes_it(net, anywhere, taking):
    anywhere.write("server.py", f"import socket, time; {taking}; open('closed', 'w'); time.sleep(300)")
    with conversation(anywhere) as person:
        person.runs("/usr/bin/python3 server.py & until [ -e closed ]; do sleep 0.02; done")
        deadline = time.monotonic() + 30
        while is_taken(endpoint("127.0.0.1", 8001)):
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_port_can_be_bound_again_at_once(net, anywhere):
    anywhere.write("again.py", "import socket\nfor _ in range(600):\n    socket.socket().bind(('', 8001))\n")
    done = anywhere.exec("/usr/bin/python3 again.py")
    assert done.returncode == 0, done.stderr


OUTLIVING = """
import ctypes, os, socket, threading, time
early, bound, unbound = socket.create_server(("", 8001)), socket.socket(), socket.socket()
bound.bind(("", 8002))
def serve():
    time.sleep(0.2)
    for _ in range(200):
        socket.socket().close()
    unbound.bind(("", 8003))
    for listener in (early, bound, unbound):
        listener.listen()
        client = socket.create_connection(("127.0.0.1", listener.getsockname()[1]))
        print(listener.accept()[1] == client.getsockname(), flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize(
    "leaving", ["os.fork() or serve()", "threading.Thread(target=serve).start(); ctypes.CDLL(None).pthread_exit(0)"]
)
def test_sockets_outlive_the_process_or_thread_that_made_them(net, anywhere, leaving):
    anywhere.write("server.py", OUTLIVING + leaving)
    done = anywhere.exec("/usr/bin/python3 server.py | cat")
    assert done.stdout.split() == ["True"] * 3, done.stderr


@pytest.mark.more_machines
def test_socket_and_system_v_calls_go_as_outside(net, anywhere):
    command = install(anywhere, "socket_calls.py")
    inside = anywhere.exec(command)
    assert (inside.stdout.splitlines(), before_hash(inside.stderr)) == (anywhere.host(command).splitlines(), "")
