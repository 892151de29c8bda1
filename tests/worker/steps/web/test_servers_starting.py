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
