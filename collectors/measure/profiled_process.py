"""The process that Nsight Compute watches. It runs a script, and lets one launch be profiled."""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from msgspec import convert

from collectors.capture.hooks import intercept_launches
from collectors.capture.script import run_script
from collectors.launch import Launch
from collectors.runtime import triton_api
from collectors.runtime.call import Call


class _Done(BaseException):
    """Unwinds the script."""


def main(request: str) -> None:
    launch, config = json.loads(request)
    wanted = convert(launch, Launch)

    def profile_launch(call: Call, proceed: Callable[[], Any]) -> Any:
        if not call.makes(wanted):
            return proceed()
        start = triton_api.prepare_launch(call.kernel, *call.configured(config))
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            start()
            torch.cuda.synchronize()
        raise _Done

    intercept_launches(profile_launch)
    try:
        sys.exit(
            run_script(wanted.script) or f"the script did not launch {wanted.kernel} as it did without a GPU"
        )
    except _Done:
        return
