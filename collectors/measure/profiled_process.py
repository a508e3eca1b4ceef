"""The process that Nsight Compute watches. It runs a script, and lets one launch be profiled."""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from msgspec import convert

from collectors.backends.backend import LiveCall
from collectors.backends.registry import backend_of, intercept_calls
from collectors.capture.script import ScriptFailed, run_script
from collectors.io.originals import ORIGINALS
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.runtime import triton_api


class _Profiled(BaseException):
    """Unwinds the script."""


def main(request: str) -> None:
    """Profile a launch in a configuration. The request is the JSON of those two."""
    launch, config = convert(json.loads(request), tuple[Launch, Config])

    def profile_if_wanted(call: LiveCall, proceed: Callable[[], Any]) -> Any:
        wanted = backend_of(launch).as_launch(call, launch)
        if not wanted:
            return proceed()
        prepared = wanted.prepare(config)
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            prepared.first()
            torch.cuda.synchronize()
        raise _Profiled

    intercept_calls(profile_if_wanted)
    triton_api.pin_cache_folder()
    ORIGINALS.start()
    try:
        run_script(launch.script)
    except _Profiled:
        return
    except ScriptFailed as failure:
        sys.exit(str(failure))
    finally:
        ORIGINALS.put_back()
    sys.exit(f"the script did not launch {launch.kernel} as it did without a GPU")
