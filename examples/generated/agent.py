"""Calls the `rank` tool of `tuner mcp`, as a coding agent does. Usage: agent.py FILE..."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def rank(files):
    server = StdioServerParameters(command="tuner", args=["mcp"])
    async with Client(server) as client:
        request = {"files": files, "reference": "problem.py", "gpu": "H100"}
        reply = await client.call_tool("rank", request)
    return json.loads(reply.content[0].text)


answer = asyncio.run(rank(sys.argv[1:]))
for candidate in answer["implementations"]:
    if candidate["status"] == "ok":
        print(f"{candidate['script']}: ok, predicted to take {candidate['time_us']:.0f} us")
    else:
        print(f"{candidate['script']}: {candidate['status']}")
