"""`tuner rank a.py b.py`: orders whole implementations of one job. Each is executed, in a child process."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.errors import InputError, ScriptError, Uncheckable
from collectors.io.specs import read_gpu
from collectors.launch import Measurement, Script, Status
from collectors.process.worker import WorkerTimeout
from collectors.process.worker_pool import REFERENCE_CHECK_TIMEOUT_S, Capture, WorkerPool
from hardware_specs import GpuSpec
from surrogate.llm.forecaster import Forecaster
from surrogate.model.kernel_model import Model
from surrogate.model.storage import choose_model
from tuner.commands.rank.llm_blend import LlmBlend
from tuner.commands.rank.results import Implementation, ImplementationRanking
from tuner.inference.script import Total, predict_calls
from tuner.search.prediction import expected_pick, script_pool
from tuner.target import choose_target

SPEED_UPS = (0, 1, 2)


def rank_implementations(
    paths: Sequence[Path],
    gpu: str,
    arguments: tuple[str, ...],
    reference: Path | None,
    budget: int,
    model: str | None,
    forecaster: Forecaster | None = None,
) -> ImplementationRanking:
    spec, chosen = read_gpu(gpu), choose_model(model)
    original = _as_reference(find_script(reference, arguments)) if reference else None
    task = original.task if original else ""
    scripts = {str(path): find_script(path, arguments, task=task) for path in paths}
    if original and not task and any(script.task for script in scripts.values()):
        raise InputError(f"{reference} has no `Model` and `get_inputs`, which the candidates' format needs.")
    with WorkerPool() as workers:
        if budget and choose_target(workers.machine(), spec, budget, False).mode != "measured":
            raise InputError(
                f"--budget measures on this machine, which has no {spec.name}. Drop the flag to predict."
            )
        entries = [_forecast(name, script, workers, spec, chosen) for name, script in scripts.items()]
        standard = _forecast(str(reference), original, workers, spec, chosen) if original and task else None
        if standard and standard.status != Status.OK:
            raise InputError(f"the reference {reference} is broken: {standard.detail}")
        anchor = standard or _ordered(entries)[0]
        opinion = forecaster and LlmBlend(forecaster, spec.name, entries, anchor)
        revise = opinion.revised if opinion else _unchanged
        if not budget:
            return ImplementationRanking(spec.name, _ordered(list(map(revise, entries))), standard)

        def measure(entry: Implementation, script: Script | None = None) -> Implementation:
            against = None if script else original
            outcome = _measure(script or scripts[entry.script], against, workers, spec)
            result = with_measurement(entry, outcome, bool(against), (standard or entry).speed_of_light_us)
            if opinion:
                opinion.learn(result)
            return result

        standard = standard and measure(standard, original)
        entries = settle_order(entries, measure, budget, revise)
    return ImplementationRanking(spec.name, _ordered(entries), standard, fast_p(entries, standard))


def _unchanged(entry: Implementation) -> Implementation:
    return entry


def settle_order(
    entries: Sequence[Implementation],
    measure: Callable[[Implementation], Implementation],
    budget: int,
    revise: Callable[[Implementation], Implementation] = _unchanged,
) -> list[Implementation]:
    """Measure the leader, and then from the top those whose intervals overlap another's."""
    current = list(_ordered(list(map(revise, entries))))
    for _ in range(budget):
        working = [implementation for implementation in current if implementation.status == Status.OK]
        doubtful = (
            implementation
            for implementation in working
            if not implementation.measured
            and (
                implementation is working[0]
                or any(other is not implementation and _overlap(implementation, other) for other in working)
            )
        )
        if not (chosen := next(doubtful, None)):
            break
        current = [
            measure(implementation) if implementation is chosen else implementation
            for implementation in current
        ]
        current = list(_ordered(list(map(revise, current))))
    return current


def with_measurement(
    entry: Implementation, outcome: Measurement, checked: bool, floor_us: float
) -> Implementation:
    if not (time_us := outcome.time_us):
        return Implementation(entry.script, outcome.status, outcome.detail, measured=True, checked=checked)
    flags = (f"it is faster than the speed of light, {floor_us:.1f} us",) * (time_us < floor_us)
    return replace(
        entry,
        detail="",
        time_us=time_us,
        low_us=time_us,
        high_us=time_us,
        measured=True,
        checked=checked,
        flags=flags,
    )


def fast_p(entries: Sequence[Implementation], reference: Implementation | None) -> dict[str, float] | None:
    known = [
        implementation
        for implementation in entries
        if implementation.measured or implementation.status != Status.OK
    ]
    if not (known and reference and reference.time_us):
        return None
    speed_ups = [
        reference.time_us / implementation.time_us
        for implementation in known
        if implementation.time_us and not implementation.flags
    ]
    return {str(p): sum(up > p for up in speed_ups) / len(known) for p in SPEED_UPS}


def _ordered(entries: Sequence[Implementation]) -> tuple[Implementation, ...]:
    return tuple(
        sorted(
            entries,
            key=lambda implementation: (
                implementation.status != Status.OK,
                bool(implementation.flags),
                implementation.time_us or math.inf,
            ),
        )
    )


def _overlap(first: Implementation, second: Implementation) -> bool:
    lows, highs = (
        (first.low_us or 0.0, second.low_us or 0.0),
        (first.high_us or math.inf, second.high_us or math.inf),
    )
    return max(lows) <= min(highs)


def _as_reference(script: Script) -> Script:
    return replace(script, model="Model") if script.task else script


def _forecast(name: str, script: Script, workers: WorkerPool, gpu: GpuSpec, model: Model) -> Implementation:
    workers.deadline = time.monotonic() + REFERENCE_CHECK_TIMEOUT_S
    try:
        with closing(workers.capture(script, gpu, on_gpu=False, operators=bool(script.task))) as capture:
            if script.task and capture.failure:
                return Implementation(name, Status.CRASH, capture.failure)
            return _total(name, capture, gpu, model, "cold" if script.task else "graph")
    except ScriptError as error:
        return Implementation(name, Status.CRASH, f"it {error.args[1]}")
    except WorkerTimeout:
        return Implementation(name, Status.CRASH, "the time was up before it had run")


def _total(name: str, capture: Capture, gpu: GpuSpec, model: Model, method: str) -> Implementation:
    operators, unmodelled = predict_calls(capture, gpu)
    parts = [
        (
            prediction.calls,
            prediction.time_us,
            prediction.low_us,
            prediction.high_us,
            prediction.speed_of_light_us,
        )
        for prediction in operators
    ]
    for launch in capture.launches:
        best = expected_pick(pool := script_pool(launch, {}, capture.compiler, gpu, model, method))
        if refusal := best.rejection:
            return Implementation(name, refusal.status, f"{launch.kernel}: {refusal.detail}")
        if not (forecast := best.estimate):
            return Implementation(name, detail=f"{launch.kernel} has no forecast: {best.analysis.detail}")
        floor_us = float(model.batch([pool.case(best)], gpu, method).floor_us()[0])
        parts.append((launch.calls, forecast.time_us, forecast.low_us, forecast.high_us, floor_us))
    if not parts and unmodelled:
        return Implementation(name, detail=f"there is no forecast for {', '.join(unmodelled)}")
    if not parts:
        return Implementation(name, Status.WRONG_RESULT, "it does no work on the GPU")
    # Fusing can spare all but the costliest step, and half of that may stay in a cache.
    floor_us = max(calls * least_us for calls, *_, least_us in parts) / 2
    left_out = f"the forecast leaves out {', '.join(unmodelled)}" if unmodelled else ""
    return Implementation(
        name, Status.OK, capture.failure or left_out, **vars(Total.of(parts)), speed_of_light_us=floor_us
    )


def _measure(script: Script, reference: Script | None, workers: WorkerPool, gpu: GpuSpec) -> Measurement:
    outcome = workers.check_reference(script, reference)
    workers.deadline = math.inf
    if script.task or outcome.status != Status.OK:
        return outcome
    total_us = 0.0
    with closing(workers.capture(script, gpu, on_gpu=True)) as capture:
        for launch in capture.launches:
            workload = capture.compiler.analyse(launch, [{}])[0].workload
            with closing(LocalGpu(GpuWorker(workers.fork_server), launch, workload, "graph")) as device:
                try:
                    tried = [device.measure(config) for config in launch.listed or [{}]]
                except Uncheckable as refusal:
                    return Measurement(Status.WRONG_RESULT, f"{launch.kernel}: {refusal}")
            if not (best := min(tried, key=lambda measurement: measurement.time_us or math.inf)).time_us:
                return best
            total_us += launch.calls * best.time_us
    return Measurement(time_us=total_us)
