"""`tuner rank a.py b.py`: orders whole implementations of one job. Each is executed, in a child process."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.errors import InputError, ScriptError, Uncheckable
from collectors.io.specs import read_gpu
from collectors.process.worker import WorkerTimeout
from collectors.process.worker_pool import REFERENCE_CHECK_TIMEOUT_S, Capture, WorkerPool
from collectors.records.outcomes import Measurement, Status
from collectors.records.script import Script
from hardware_specs import GpuSpec
from surrogate.llm.forecaster import Forecaster
from surrogate.model.kernel_model import Model
from surrogate.model.storage import choose_model
from tuner.commands.rank.llm_blend import LlmBlend
from tuner.commands.rank.results import Implementation, ImplementationRanking
from tuner.inference.script import Total, predict_calls
from tuner.search.predictor import Predictor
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
    reference_script = _as_reference(find_script(reference, arguments)) if reference else None
    task = reference_script.task if reference_script else ""
    scripts = {str(path): find_script(path, arguments, task=task) for path in paths}
    if reference_script and not task and any(script.task for script in scripts.values()):
        raise InputError(f"{reference} has no `Model` and `get_inputs`, which the candidates' format needs.")
    with WorkerPool() as workers:
        if budget and choose_target(workers.machine(), spec, budget, False).mode != "measured":
            raise InputError(
                f"--budget measures on this machine, which has no {spec.name}. Drop the flag to predict."
            )
        candidates = [_forecast(name, script, workers, spec, chosen) for name, script in scripts.items()]
        baseline = None
        if reference_script and task:
            baseline = _forecast(str(reference), reference_script, workers, spec, chosen)
        if baseline and baseline.status != Status.OK:
            raise InputError(f"the reference {reference} is broken: {baseline.detail}")
        anchor = baseline or _ordered(candidates)[0]
        llm_blend = forecaster and LlmBlend(forecaster, spec.name, candidates, anchor)
        revise = llm_blend.revised if llm_blend else _unchanged
        if not budget:
            return ImplementationRanking(spec.name, _ordered(map(revise, candidates)), baseline)

        def measure(candidate: Implementation, script: Script | None = None) -> Implementation:
            against = None if script else reference_script
            outcome = _measure(script or scripts[candidate.script], against, workers, spec)
            result = with_measurement(
                candidate, outcome, bool(against), (baseline or candidate).speed_of_light_us
            )
            if llm_blend:
                llm_blend.learn(result)
            return result

        baseline = baseline and measure(baseline, reference_script)
        candidates = measure_uncertain(candidates, measure, budget, revise)
    return ImplementationRanking(spec.name, _ordered(candidates), baseline, fast_p(candidates, baseline))


def _unchanged(candidate: Implementation) -> Implementation:
    return candidate


def measure_uncertain(
    candidates: Sequence[Implementation],
    measure: Callable[[Implementation], Implementation],
    budget: int,
    revise: Callable[[Implementation], Implementation] = _unchanged,
) -> list[Implementation]:
    """Measure up to `budget`: the fastest candidate, then those whose intervals overlap another's."""
    current = _ordered(map(revise, candidates))
    for _ in range(budget):
        working = [candidate for candidate in current if candidate.status == Status.OK]
        uncertain = (candidate for candidate in working if _is_uncertain(candidate, working))
        if not (chosen := next(uncertain, None)):
            break
        measured = measure(chosen)
        current = _ordered(revise(measured if candidate is chosen else candidate) for candidate in current)
    return list(current)


def with_measurement(
    candidate: Implementation, outcome: Measurement, checked: bool, floor_us: float
) -> Implementation:
    if not (time_us := outcome.time_us):
        return Implementation(
            candidate.script, outcome.status, outcome.detail, measured=True, checked=checked
        )
    flags = (f"it is faster than the speed of light, {floor_us:.1f} us",) * (time_us < floor_us)
    return replace(
        candidate,
        detail="",
        time_us=time_us,
        low_us=time_us,
        high_us=time_us,
        measured=True,
        checked=checked,
        flags=flags,
    )


def fast_p(candidates: Sequence[Implementation], reference: Implementation | None) -> dict[str, float] | None:
    """KernelBench's metric, over the implementations that were measured or are broken."""
    known = [candidate for candidate in candidates if candidate.measured or candidate.status != Status.OK]
    if not (known and reference and reference.time_us):
        return None
    times_us = [candidate.time_us for candidate in known if candidate.time_us and not candidate.flags]
    speed_ups = [reference.time_us / time_us for time_us in times_us]
    return {str(p): sum(speed_up > p for speed_up in speed_ups) / len(known) for p in SPEED_UPS}


def _ordered(candidates: Iterable[Implementation]) -> tuple[Implementation, ...]:
    def order(candidate: Implementation) -> tuple[bool, bool, float]:
        return candidate.status != Status.OK, bool(candidate.flags), candidate.time_us or math.inf

    return tuple(sorted(candidates, key=order))


def _is_uncertain(candidate: Implementation, ranking: Sequence[Implementation]) -> bool:
    overlaps = any(other is not candidate and _overlap(candidate, other) for other in ranking)
    return not candidate.measured and (candidate is ranking[0] or overlaps)


def _overlap(first: Implementation, second: Implementation) -> bool:
    low_us = max(first.low_us or 0.0, second.low_us or 0.0)
    return low_us <= min(first.high_us or math.inf, second.high_us or math.inf)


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
    parts = [(op.calls, op.time_us, op.low_us, op.high_us, op.speed_of_light_us) for op in operators]
    for launch in capture.launches:
        pool, best = Predictor(capture.compiler, gpu, model, method).expected_pick(launch)
        if error := best.rejection:
            return Implementation(name, error.status, f"{launch.kernel}: {error.detail}")
        if not (forecast := best.estimate):
            return Implementation(name, detail=f"{launch.kernel} has no forecast: {best.analysis.detail}")
        floor_us = float(model.batch([pool.case(best)], gpu, method).floor_us()[0])
        parts.append((launch.calls, forecast.time_us, forecast.low_us, forecast.high_us, floor_us))
    if not parts and unmodelled:
        return Implementation(name, detail=f"there is no forecast for {', '.join(unmodelled)}")
    if not parts:
        return Implementation(name, Status.WRONG_RESULT, "it does no work on the GPU")
    # Fusing can spare all but the costliest step, and half of that may stay in a cache.
    step_us = max(calls * least_us for calls, *_, least_us in parts)
    roofline_us = max(step_us, capture.task_bytes / gpu.dram_bandwidth_gb_s / 1e3)
    left_out = f"the forecast leaves out {', '.join(unmodelled)}" if unmodelled else ""
    detail, total = capture.failure or left_out, Total.of(parts)
    return Implementation(
        name, Status.OK, detail, **vars(total), speed_of_light_us=step_us / 2, roofline_us=roofline_us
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
                except Uncheckable as error:
                    return Measurement(Status.WRONG_RESULT, f"{launch.kernel}: {error}")
            if not (best := min(tried, key=lambda measurement: measurement.time_us or math.inf)).time_us:
                return best
            total_us += launch.calls * best.time_us
    return Measurement(time_us=total_us)
