"""Serves `AgentTools` over the Model Context Protocol, on standard input and output."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from collectors.errors import InputError, RunError
from collectors.io.json_text import to_json
from collectors.process.worker import cancellation
from hardware_specs import SpecError
from tuner.commands.agent_tools import AgentTools

INSTRUCTIONS = """Predicts, explains, tunes and judges Triton kernels. `script` is the path of a Python file
that launches them, and it is executed with `arguments`. `gpu` is a name such as H100 or MI300X, and need not
be present."""


def serve(default_gpu: str, time_limit_s: float, sandboxed: bool) -> None:
    tools = AgentTools(default_gpu, sandboxed)
    turn = asyncio.Lock()  # Two calls at once would disturb each other's timings.
    instructions = f"{INSTRUCTIONS} The default is {default_gpu}."
    server = MCPServer("tuner", instructions=instructions, log_level="WARNING")

    def answering(tool: Callable[..., Any]) -> Callable[..., Awaitable[str]]:
        @wraps(tool)
        async def answer(**arguments: Any) -> str:
            try:
                async with turn:
                    return to_json(await _until_cancelled(partial(tool, **arguments), time_limit_s))
            except (InputError, RunError, SpecError) as error:
                raise ToolError(str(error)) from None

        return answer

    for tool in (tools.explain, tools.predict, tools.check, tools.rank, tools.tune, tools.verdict):
        server.tool(structured_output=False)(answering(tool))
    server.run()


async def _until_cancelled(work: Callable[[], Any], time_limit_s: float) -> Any:
    """Do the work in a thread. If the call is cancelled or late, end the work and its processes."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        finished, _ = await asyncio.wait([running], timeout=time_limit_s)
        if not finished:
            raise RunError(
                f"no answer after {time_limit_s:.0f} s. Check that the script ends, or raise "
                "`tuner mcp --time-limit`."
            )
        return running.result()
    finally:
        cancellation.set()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(running, return_exceptions=True)
        cancellation.clear()
