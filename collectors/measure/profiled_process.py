"""The process that Nsight Compute watches. It runs a script, and lets one launch be profiled."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from msgspec import convert

from collectors.backends.cuda.call import CudaCall, intercept_kernels
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.recording import makes
from collectors.capture.script import ScriptFailed, run_script
from collectors.records.config import Config
from collectors.records.launch import Launch


class _Done(BaseException):
    """Unwinds the script."""


def main(request: str) -> None:
    wanted, config = convert(json.loads(request), tuple[Launch, Config])

    def profile_launch(call: TritonCall, proceed: Callable[[], Any]) -> Any:
        if not makes(call := call.starting_with(*wanted.listed[:1]), wanted):
            return proceed()
        profile(Launcher(call, config).prepare()[0])

    def profile_kernel(call: CudaCall) -> None:
        if call.key == wanted.key:
            profile(replace(call.on_gpu(), scalings=wanted.details.scalings).prepare(config)[0])

    def profile(launch: Callable[[], None]) -> NoReturn:
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            launch()
            torch.cuda.synchronize()
        raise _Done

    intercept_launches(profile_launch)
    intercept_kernels(profile_kernel)
    try:
        run_script(wanted.script)
    except _Done:
        return
    except ScriptFailed as failure:
        sys.exit(str(failure))
    sys.exit(f"the script did not launch {wanted.kernel} as it did without a GPU")
