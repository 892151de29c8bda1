"""A call to an MCP server's tool, from the model's reply to the logged result, against the same with the SDK alone."""

import json
import shutil
import sys
from datetime import datetime
from functools import partial
from itertools import pairwise
from statistics import median

from scripts.benchmarks.harness import MECHANISMS, replay, run
from scripts.benchmarks.report import Row, adds_under
from tests.supervisor.mcp import small_server
from tests.support import events

SDK_ALONE = """
import json, statistics, sys, time
import trio
from mcp import Client, StdioServerParameters

async def main():
    async with Client(StdioServerParameters(command=sys.executable, args=[sys.argv[1]])) as client:
        taken = []
        for _ in range(int(sys.argv[2])):
            began = time.perf_counter()
            assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
            taken.append(1000 * (time.perf_counter() - began))
    print(json.dumps(statistics.median(taken)))

trio.run(main)
"""


def measure(bench):
    place, count = bench.place(), bench.size(300, 30)
    server = shutil.copy(small_server.__file__, place.outside)
    place.configure(mcpServers={"s": {"command": sys.executable, "args": [server]}})
    calls = [{"name": "s__echo", "arguments": {"text": "hi"}}] * count

    def in_moh(namespaces):
        results = events(replay(place, [{"calls": calls}], "--allow=mcp", namespaces=namespaces), "tool_result")
        assert [result["output"] for result in results] == ["hi"] * count
        times = [datetime.fromisoformat(result["ts"]) for result in results]
        return median(1000 * (later - earlier).total_seconds() for earlier, later in pairwise(times))

    def alone():
        return json.loads(run(place, sys.executable, "-c", SDK_ALONE, server, count).stdout)

    taken = bench.in_turns({"alone": alone} | {name: partial(in_moh, kind) for name, kind in MECHANISMS.items()}, 3)
    for name in MECHANISMS:
        yield Row(f"an MCP call, {name}", taken[name], "the SDK alone", taken["alone"], adds_under(3))
