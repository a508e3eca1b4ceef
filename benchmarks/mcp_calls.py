"""Times each tool of `tuner mcp`: at first, when repeated, and after an edit of the kernel.

No GPU is needed.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

from benchmarks import ROOT
from benchmarks.command_line import new_parser

TOOLS = ("predict", "check", "explain", "rank", "tune", "verdict")


async def time_call_s(client, tool, script, source):
    script.write_text(source)
    arguments = {"script": str(script)}
    if tool == "verdict":  # It judges a rewrite, which here is the kernel with two factors swapped.
        kernel_source, _, _ = source.partition("def transposed")
        arguments["code"] = kernel_source.replace("row * N", "N * row")
    began = time.monotonic()
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return time.monotonic() - began


async def time_tools(folder):
    original = (ROOT / "benchmarks/rewrites/transpose.py").read_text()
    edited = original.replace("mask=columns < N)", "mask=N > columns)")
    server = StdioServerParameters(command=sys.executable, args=["-m", "tuner", "mcp"], cwd=folder)
    async with Client(server) as client:
        for tool in TOOLS:
            cells = []
            for source in (original, original, edited):
                time_s = await time_call_s(client, tool, folder / "script.py", source)
                cells.append(f"{time_s:5.1f} s")
            print(f"{tool:8}", *cells)


def main():
    new_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(time_tools(Path(folder)))
