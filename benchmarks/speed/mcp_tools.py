"""Times each tool of `tuner mcp`: at first, when repeated, and after an edit of the script."""

import asyncio
import sys
import time

from mcp import Client, StdioServerParameters, stdio_client

TOOLS = ("predict", "check", "explain", "rank", "tune", "verdict")


def time_tools(size, folder, environment, tools):
    """Return the three times of each tool, in seconds, by its name."""
    return asyncio.run(_time_tools(size, folder, environment, tools))


async def _time_tools(size, folder, environment, tools):
    command = {"command": sys.executable, "args": ["-P", "-m", "tuner", "mcp"]}
    server = StdioServerParameters(**command, cwd=folder, env=environment)
    original = (folder / "script.py").read_text()
    times_s = {}
    with (folder / "output.log").open("w") as log:
        async with Client(stdio_client(server, errlog=log)) as client:
            for tool in tools:
                arguments = {"script": "script.py"}
                if tool not in ("predict", "check"):
                    arguments["kernel"] = size.kernel
                if tool == "rank":
                    arguments["candidates"] = size.candidates[:: 1 + len(size.candidates) // 8]
                times_s[tool] = []
                for source in (original, original, f"{original}# An edit, which compiles nothing anew.\n"):
                    (folder / "script.py").write_text(source)
                    times_s[tool].append(await _time_call_s(client, tool, arguments))
    (folder / "script.py").write_text(original)
    return times_s


async def _time_call_s(client, tool, arguments):
    began_s = time.monotonic()
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return time.monotonic() - began_s
