"""moh as the conformance suite's client. A scripted model reads each tool's schema, and then calls the tool."""

import json
import os
import sys
from pathlib import Path

import trio

from tests.supervisor.driving import conversation
from tests.support import Place

EXAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}


def arguments_for(schema, earlier):
    """A tool that takes an object gets the schema of the tool before it, which is what the suite's one asks for."""
    kinds = {name: schema.get("properties", {}).get(name, {}).get("type") for name in schema.get("required", ())}
    return {name: earlier if kind == "object" else EXAMPLES.get(kind) for name, kind in kinds.items()}


async def main(place):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls", [])
    async with conversation(place, "--allow", "mcp") as script:
        await script.do(("mcp", {"server": "s"}))
        calls, earlier = [], None
        for name in script.engine.server_tools.servers["s"].tools:
            schema = json.loads((await script.do(("mcp", {"server": "s", "tool": name}))).output.splitlines()[-1])
            calls.append({"name": name, "arguments": arguments_for(schema, earlier)})
            earlier = schema
        for call in given or calls:
            await script.do((f"s__{call['name']}", call["arguments"]))


if __name__ == "__main__":
    place = Place(Path(sys.argv[1]))
    place.configure(mcpServers={"s": {"url": sys.argv[2]}})
    os.environ.update(place.env)
    trio.run(main, place)
