"""The SDK's own client drives `tuner mcp`."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client

FASTER = (Path(__file__).parents[1] / "scripts/slow_rows_rewrite.txt").read_text()


async def drive(tuner):
    command = {"command": sys.executable, "args": ["-P", "-m", "tuner", "mcp"]}
    server = StdioServerParameters(**command, cwd=tuner.folder, env=tuner.environment)
    async with Client(stdio_client(server)) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, {"script": "rows.py", **arguments})
            return result.content[0].text if result.is_error else json.loads(result.content[0].text)

        async def kernel(tool, **arguments):
            return (await call(tool, **arguments))["kernels"][0]

        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names == {"explain", "predict", "check", "rank", "tune", "verdict"}
        before = await kernel("predict", gpu="A100")
        assert before == await kernel("predict", gpu="A100")
        assert (await kernel("explain"))["findings"][0]["kind"] == "narrow_loop"
        assert [own["status"] for own in (await kernel("check"))["candidates"]] == ["ok"]
        ranked = (await kernel("rank", candidates=[{"BLOCK": 100}, {"BLOCK": 128}]))["candidates"]
        assert [(own["config"]["BLOCK"], own["status"]) for own in ranked] == [
            (128, "ok"),
            (100, "compile_error"),
        ]
        assert (await kernel("tune"))["best"]["measured"] is False
        assert "def launch_scale_rows(x, weight, y):" in (await call("verdict"))["module"]
        judged = (await call("verdict", code=FASTER))["rewrite"]
        assert (judged["stage"], judged["checked"], "+def launch_scale_rows" in judged["patch"]) == (
            "forecast",
            False,
            True,
        )
        assert "does not exist" in await call("predict", script="absent.py")
        script = tuner.folder / "rows.py"
        script.write_text(script.read_text().replace("in range(N)", "in range(0, N, 8)"))
        assert (await kernel("predict", gpu="A100"))["time_us"] < before["time_us"] / 2


def test_every_tool_answers(tuner):
    (tuner.folder / "rows.py").write_text("print('noise')\n" + tuner.script("slow_rows").read_text())
    asyncio.run(drive(tuner))
