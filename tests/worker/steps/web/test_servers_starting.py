from tests.supervisor.agent.tools.using import bash, in_turn, job


def serve(port):
    return bash(f"(sleep 0.5; exec python3 -m http.server -b 127.0.0.1 {port}) &")


def fetch(port):
    return "fetch", {"url": f"http://localhost:{port}/page.txt"}


def test_a_server_that_is_starting_is_waited_for_and_one_that_ended_is_named(net, anywhere):
    anywhere.write("page.txt", "hello")
    hosts_own = net.web("127.0.0.1", 8124)
    calls = [serve(8121), fetch(8121), serve(8122), job("read", 2, port=8122), job("read", 2, port=8123, wait=0.2)]
    calls += [fetch(8124), job("stop", 1), job("stop", 2), fetch(8121)]
    calls += [("browser", {"action": "navigate", "url": "http://127.0.0.1:8123/"})]
    _, page, _, opened, closed, private, _, _, gone, never = in_turn(anywhere, calls, "--allow", "bash")
    assert page == "hello"
    assert opened.endswith("[Port 8122 is listening.]")
    assert closed.endswith("[The wait for port 8123 ran out after 0.2 s.]")
    assert "private address" in private
    assert hosts_own.connections == 0
    assert "nothing is listening on port 8121 (job 1: stopped; job 2: stopped)" in gone
    assert "nothing is listening on port 8123" in never


def test_a_wait_finds_a_later_port_of_a_job_and_ends_with_a_job_that_never_listens(net, anywhere):
    server = "python3 -m http.server -b 127.0.0.1"
    calls = [bash(f"({server} 8121 & until [ -e go ]; do sleep 0.02; done; {server} 8122) &")]
    calls += [job("read", 1, port=8121), bash("touch go"), job("read", 1, port=8122)]
    calls += [bash("sleep 0.3; exit 3", background=True), job("read", 2, port=8123, wait=600)]
    calls += [bash("sleep 0.3 &"), job("read", 3, port=8123, wait=600)]
    _, first, _, second, _, failed, _, ended = in_turn(anywhere, calls, "--allow", "bash")
    assert first.endswith("[Port 8121 is listening.]")
    assert second.endswith("[Port 8122 is listening.]")
    assert failed == "Job 2: exited with code 3."
    assert ended == "Job 3: exited with code 0."
