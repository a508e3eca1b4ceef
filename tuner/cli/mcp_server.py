"""Serves the methods of `AgentTools` to a coding agent, over the Model Context Protocol: `tuner mcp`.

The agent talks to this process on standard input and output. Each tool answers with JSON text. Calls run one
at a time, in a thread, so that the server can still hear that a call is cancelled.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial, wraps

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from collectors.errors import InputError, RunError
from collectors.io.json_text import to_json
from collectors.process.worker import cancellation
from hardware_specs import SpecError
from tuner.commands.agent_tools import AgentTools

INSTRUCTIONS = "Predicts, explains, ranks, checks and tunes GPU kernels, even for a GPU that is not present."


def serve(default_gpu: str, time_limit_s: float, sandboxed: bool) -> None:
    """Answer calls until standard input closes. `sandboxed` confines the kernels that the agent wrote."""
    tools = AgentTools(default_gpu, sandboxed)
    one_at_a_time = asyncio.Lock()  # Two calls at once would disturb each other's timings.
    instructions = f"{INSTRUCTIONS} The default GPU is {default_gpu}."
    server = MCPServer("tuner", instructions=instructions, log_level="WARNING")
    for tool in (tools.explain, tools.predict, tools.check, tools.rank, tools.tune, tools.verdict):
        register = server.tool(structured_output=False)
        register(_as_handler(tool, one_at_a_time, time_limit_s))
    server.run()


def _as_handler(
    tool: Callable[..., object], lock: asyncio.Lock, time_limit_s: float
) -> Callable[..., Awaitable[str]]:
    """Wrap a tool for the server, which shows the agent the tool's own name, parameters and docstring."""

    @wraps(tool)
    async def handle(**arguments: object) -> str:
        try:
            async with lock:
                result = await _run_in_thread(partial(tool, **arguments), time_limit_s)
                return to_json(result)
        except (InputError, RunError, SpecError) as error:
            raise ToolError(str(error)) from None

    return handle


async def _run_in_thread(work: Callable[[], object], time_limit_s: float) -> object:
    """Do the work in a thread. If the call is cancelled or late, end the work and its child processes."""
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
        # A thread cannot be killed. This event makes its next wait for a child process raise.
        cancellation.set()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(running, return_exceptions=True)
        cancellation.clear()
