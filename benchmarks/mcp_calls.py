"""How long each tool of `tuner mcp` takes: at first, when repeated, and after an edit of the kernel.

Usage: python benchmarks/mcp_calls.py
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

SOURCE = Path(__file__).resolve().with_name("rewrites").joinpath("transpose.py").read_text()
EDITED = SOURCE.replace("mask=columns < N)", "mask=N > columns)")


async def main(script):
    command = StdioServerParameters(command=sys.executable, args=["-m", "tuner", "mcp"], cwd=script.parent)
    async with Client(command) as client:
        for tool in ("predict", "check", "explain", "rank", "tune", "verdict"):
            times_s = []
            for source in (SOURCE, SOURCE, EDITED):
                script.write_text(source)
                code = {"code": source.partition("def transposed")[0].replace("row * N", "N * row")}
                began = time.monotonic()
                result = await client.call_tool(
                    tool, {"script": str(script)} | (code if tool == "verdict" else {})
                )
                assert not result.is_error, result.content
                times_s.append(time.monotonic() - began)
            print(f"{tool:8}", *(f"{time_s:5.1f} s" for time_s in times_s))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "script.py")))
