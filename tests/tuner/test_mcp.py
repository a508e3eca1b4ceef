"""The SDK's own client drives `tuner mcp`."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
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

        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {"explain", "predict", "check", "rank", "tune", "verdict"}
        for tool in tools:
            for name, parameter in tool.input_schema["properties"].items():
                assert parameter.get("description"), (tool.name, name)
        before = await kernel("predict", gpu="A100")
        assert before == await kernel("predict", gpu="A100")
        assert (await kernel("explain"))["findings"][0]["kind"] == "narrow_loop"
        assert [listed["status"] for listed in (await kernel("check"))["candidates"]] == ["ok"]
        ranked = (await kernel("rank", candidates=[{"BLOCK": 100}, {"BLOCK": 128}]))["candidates"]
        assert [(entry["config"]["BLOCK"], entry["status"]) for entry in ranked] == [
            (128, "ok"),
            (100, "compile_error"),
        ]
        files = {"script": "", "files": ["wrong.py", "right.py"]}
        ranked = (await call("rank", **files, reference="reference.py"))["implementations"]
        assert [(entry["script"], entry["status"], entry["checked"]) for entry in ranked] == [
            ("right.py", "ok", True),
            ("wrong.py", "wrong_result", True),
        ]
        assert "nothing to rank" in await call("rank", script="")
        assert "budget" in await call("tune", budget=-1)
        tuned = await kernel("tune")
        assert tuned["best"]["measured"] is False
        assert await kernel("tune") == tuned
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
    for name, result in {"reference": "x * 2", "right": "x + x", "wrong": "x + 2"}.items():
        source = f"import torch\nx = torch.randn(4096, device='cuda')\ny = {result}\n"
        (tuner.folder / f"{name}.py").write_text(source)
    asyncio.run(drive(tuner))


HANGS = """
import os, pathlib, time
pathlib.Path("pid.tmp").write_text(str(os.getpid()))
os.rename("pid.tmp", "pid")
time.sleep(9999)
"""


@pytest.mark.slow
def test_a_hanging_script_ends_with_its_call_and_with_the_input(tuner):
    (tuner.folder / "hangs.py").write_text(HANGS)
    command = [sys.executable, "-P", "-m", "tuner", "mcp"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tuner.folder, env=tuner.environment, **pipes) as server:

        def send(method, number=None, **params):
            message = {
                "jsonrpc": "2.0",
                "method": method,
                "params": params,
                **({"id": number} if number else {}),
            }
            print(json.dumps(message), file=server.stdin, flush=True)

        def reply_to(number):
            return next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == number)

        def start_hanging(number):
            send("tools/call", number, name="predict", arguments={"script": "hangs.py"})
            while not (pid_file := tuner.folder / "pid").exists():
                time.sleep(0.05)
            process = Path("/proc", pid_file.read_text())
            pid_file.unlink()
            return process

        send(
            "initialize",
            1,
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "x", "version": "1"},
        )
        reply_to(1)
        send("notifications/initialized")
        cancelled = start_hanging(2)
        send("notifications/cancelled", requestId=2)
        send("tools/call", 3, name="check", arguments={"script": str(tuner.script("slow_rows"))})
        assert not reply_to(3)["result"].get("isError")
        abandoned = start_hanging(4)
        server.stdin.close()
        assert server.wait() == 0
    assert not any(
        process.exists() and "zombie" not in (process / "status").read_text()
        for process in (cancelled, abandoned)
    )
