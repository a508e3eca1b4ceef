"""Serves `AgentTools` over the Model Context Protocol, on standard input and output."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from collectors.errors import InputError, RunError
from collectors.io.json_text import to_json
from hardware_specs import SpecError
from tuner.commands.agent_tools import AgentTools

INSTRUCTIONS = """Predicts, explains, tunes and judges Triton kernels. `script` is the path of a Python file
that launches them, and it is executed with `arguments`. `gpu` is a name such as H100 or MI300X, and need not
be present."""


def serve(default_gpu: str) -> None:
    tools, turn = AgentTools(default_gpu), threading.Lock()
    instructions = f"{INSTRUCTIONS} The default is {default_gpu}."
    server = MCPServer("tuner", instructions=instructions, log_level="WARNING")

    def answering(tool: Callable[..., Any]) -> Callable[..., str]:
        @wraps(tool)
        def answer(**arguments: Any) -> str:
            try:
                with turn:  # Two at once would disturb each other's timings.
                    return to_json(tool(**arguments))
            except (InputError, RunError, SpecError) as error:
                raise ToolError(str(error)) from None

        return answer

    for tool in (tools.explain, tools.predict, tools.check, tools.rank, tools.tune, tools.verdict):
        server.tool(structured_output=False)(answering(tool))
    server.run()
