"""Finds the total GPU time of one whole implementation, by forecast or by measurement, for `tuner rank`.

An implementation is a script of one of two kinds. A plain script is run from top to bottom. A script with a
`task` is in KernelBench's format: it defines a PyTorch model, which is called on the task's inputs. In both,
the time is the sum over the kernel launches and PyTorch's own operators.

To capture a script is to run it in a child process and record its launches. A forecast captures it on a fake
GPU. A measurement needs the real one.
"""

import math
import time
from contextlib import closing
from typing import NamedTuple

from collectors.capture.languages import uncovered_language
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.errors import NotCovered, ScriptError, Uncheckable
from collectors.process.worker import WorkerTimeout
from collectors.records.launch import Launch
from collectors.records.outcomes import Measurement, Status
from collectors.records.script import Script
from collectors.worker_pool import REFERENCE_CHECK_TIMEOUT_S, Capture, WorkerPool
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from tuner.commands.rank.results import Implementation
from tuner.inference.script import Total, predict_calls
from tuner.search.predictor import Predictor

BYTES_PER_US_AT_1_GB_S = 1e3
NO_WORK = "it does no work on the GPU"


class _StepForecast(NamedTuple):
    """A distinct operator or launch of a script. The times are for one call, in `Total.of`'s order."""

    calls: float
    time_us: float
    low_us: float
    high_us: float
    floor_us: float
    """The time at the GPU's peak rates."""


def forecast_script(
    name: str, script: Script, workers: WorkerPool, gpu: GpuSpec, model: Model
) -> Implementation:
    """Forecast a script's time. If the script fails, the result has that status, and nothing is raised."""
    if language := uncovered_language(script):
        return _without_forecast(name, language)
    workers.deadline = time.monotonic() + REFERENCE_CHECK_TIMEOUT_S
    try:
        with closing(workers.capture(script, gpu, on_gpu=False, operators=True)) as capture:
            if script.task and capture.failure:
                return Implementation(name, Status.CRASH, capture.failure)
            timing_method = "cold" if script.task else "graph"
            return _forecast_capture(name, capture, gpu, model, timing_method)
    except ScriptError as error:
        what_happened = error.args[1]
        return Implementation(name, Status.CRASH, f"it {what_happened}")
    except NotCovered as error:
        return _without_forecast(name, str(error))
    except WorkerTimeout:
        return Implementation(name, Status.CRASH, "the time was up before it had run")


def _without_forecast(name: str, reason: str) -> Implementation:
    return Implementation(name, detail=f"{reason.rstrip('.')}. On a GPU, --budget checks and times it")


def _forecast_capture(name: str, capture: Capture, gpu: GpuSpec, model: Model, method: str) -> Implementation:
    """Add up the operators and the launches, each in the configuration that the script would choose."""
    operators, unmodelled = predict_calls(capture, gpu)
    steps = [
        _StepForecast(op.calls, op.time_us, op.low_us, op.high_us, op.speed_of_light_us) for op in operators
    ]
    for launch in capture.launches:
        pool, chosen = Predictor(capture.compiler, gpu, model, method).expected_pick(launch)
        if rejection := chosen.rejection:
            return Implementation(name, rejection.status, f"{launch.kernel}: {rejection.detail}")
        forecast = chosen.estimate
        if not forecast:
            return Implementation(name, detail=f"{launch.kernel} has no forecast: {chosen.analysis.detail}")
        floor_us = float(model.batch([pool.case(chosen)], gpu, method).floor_us()[0])
        steps.append(
            _StepForecast(launch.calls, forecast.time_us, forecast.low_us, forecast.high_us, floor_us)
        )
    if not steps and unmodelled:
        return Implementation(name, detail=f"there is no forecast for {', '.join(unmodelled)}")
    if not steps:
        return Implementation(name, Status.WRONG_RESULT, NO_WORK)

    total = Total.of(steps)
    costliest_step_us = max(step.calls * step.floor_us for step in steps)
    moving_tensors_us = capture.task_bytes / gpu.dram_bandwidth_gb_s / BYTES_PER_US_AT_1_GB_S
    omissions = f"the forecast leaves out {', '.join(unmodelled)}" if unmodelled else ""
    return Implementation(
        script=name,
        detail=capture.failure or omissions,
        time_us=total.time_us,
        low_us=total.low_us,
        high_us=total.high_us,
        # Fusing can spare all but the costliest step, and half of that may stay in a cache.
        speed_of_light_us=costliest_step_us / 2,
        roofline_us=max(costliest_step_us, moving_tensors_us),
    )


def measure_script(
    script: Script, reference: Script | None, workers: WorkerPool, gpu: GpuSpec
) -> Measurement:
    """Run a script on this machine's GPU, compare its output with any reference's, and time it."""
    outcome = workers.check_reference(script, reference)
    workers.deadline = math.inf
    if script.task or outcome.status != Status.OK:  # The check has already timed a model.
        return outcome
    total_us = outcome.time_us or 0.0  # All but the launches that we capture.
    try:
        capture = workers.capture(script, gpu, on_gpu=True)
    except (NotCovered, ScriptError):  # The script runs, so it only has no such launch.
        return outcome if total_us else Measurement(Status.WRONG_RESULT, NO_WORK)
    with closing(capture):
        for launch in capture.launches:
            fastest = _measure_launch(launch, capture, workers)
            if not fastest.time_us:
                return fastest
            total_us += launch.calls * fastest.time_us
    return Measurement(time_us=total_us)


def _measure_launch(launch: Launch, capture: Capture, workers: WorkerPool) -> Measurement:
    """Time each configuration that the script lists for a launch. Return the fastest, or else a failure."""
    [analysis] = capture.compiler.analyse(launch, [{}])  # An empty configuration is the script's own.
    with closing(LocalGpu(GpuWorker(workers.fork_server), launch, analysis.workload, "graph")) as device:
        try:
            measurements = [device.measure(config) for config in launch.listed or [{}]]
        except Uncheckable as error:
            return Measurement(Status.WRONG_RESULT, f"{launch.kernel}: {error}")
    return min(measurements, key=lambda measurement: measurement.time_us or math.inf)
