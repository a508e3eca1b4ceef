"""The last stage of a run: turns the tuned jobs into the records that the user sees, and `--json` prints."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collectors.records.config import Config, Setting
from perfmodel.explain import flops_and_peak
from tuner.backends.registry import backend_of
from tuner.results import Cover, KernelResult, Load, RunResult
from tuner.search.final_selection import Selection
from tuner.search.loop import Search
from tuner.search.pool import CandidatePool
from tuner.tuning.context import RunContext
from tuner.tuning.job import TunedJob
from tuner.tuning.notes import notes_on
from tuner.tuning.winner_record import predicted_winner
from tuner.winners.rule import Rule
from tuner.winners.winner import Winner


def run_result(
    tuned_jobs: Sequence[TunedJob],
    covers: tuple[Cover, ...],
    rules: tuple[Rule, ...],
    context: RunContext,
    warnings: Sequence[str],
) -> RunResult:
    """Gather the result of a run, and show the observer each search's decisions."""
    kernels = tuple(_kernel_result(tuned, _hosts_of(tuned, tuned_jobs), context) for tuned in tuned_jobs)
    forecaster = context.llm_forecaster
    return RunResult(
        gpu=context.gpu.name,
        mode=context.mode.value,
        timing=context.predictor.timing,
        budget=context.request.budget,
        kernels=kernels,
        warnings=(*context.capture.warnings, *warnings),
        objective=context.request.objective,
        covers=covers,
        llm=context.llm_client.spend if context.llm_client else None,
        llm_weight=forecaster.weight if forecaster and context.mode.has_trials else None,
        winners=tuple(tuned.winner for tuned in tuned_jobs if tuned.winner),
        rules=rules,
        predicted=() if context.mode.has_trials else _predicted_picks(tuned_jobs, context),
        machine=context.machine,
    )


def _predicted_picks(tuned_jobs: Sequence[TunedJob], context: RunContext) -> tuple[Winner, ...]:
    picks = [predicted_winner(tuned.pool, tuned.selection, context) for tuned in tuned_jobs if tuned.pool]
    return tuple(filter(None, picks))


def _hosts_of(kernel: TunedJob, tuned_jobs: Sequence[TunedJob]) -> list[TunedJob]:
    """Return the jobs of the host functions that make a launch, starting with the weightiest."""
    hosts = [tuned for tuned in tuned_jobs if kernel.launch.call_digest in tuned.launch.details.inner]
    return sorted(hosts, key=lambda host: -host.job.saving_us)


def _kernel_result(tuned: TunedJob, hosts: Sequence[TunedJob], context: RunContext) -> KernelResult:
    launch = tuned.launch
    tuned_with_host = _constants_tuned_with_hosts(hosts)
    result = KernelResult(
        name=launch.kernel,
        signature=launch.signature,
        calls=launch.calls,
        space={},
        frozen={},
        arguments=launch.script.arguments,
        sizes=launch.sizes,
        family=launch.family,
        language=backend_of(launch).language,
        budget=tuned.budget,
        inside=next((host.launch.kernel for host in hosts if host.selection.best), None),
        baseline_failed=tuned.baseline_failed,
        notes=notes_on(tuned, tuned_with_host, context),
    )
    if tuned.pool:
        result = _with_space(result, tuned.pool, tuned_with_host)
        result = _with_selection(result, tuned.pool, tuned.selection)
    if tuned.search:
        result = _with_trials(result, tuned.search, context)
    if tuned.choice and tuned.choice.transform_search:
        result = replace(result, transformed_trials=tuple(tuned.choice.transform_search.trials))
    return result


def _constants_tuned_with_hosts(hosts: Sequence[TunedJob]) -> dict[str, str]:
    """Return the parameters that were searched as a part of a host function, with that function's name."""
    host_names: dict[str, str] = {}
    for host in hosts:
        if host.pool and host.has_working_trial:
            for name in host.pool.space.values:
                host_names.setdefault(name, host.launch.kernel)
    return host_names


def _with_space(
    result: KernelResult, pool: CandidatePool, tuned_with_host: Mapping[str, str]
) -> KernelResult:
    """Add the space, less the values that the search found to be wrong."""
    values = dict(pool.space.values)
    limited = dict(pool.space.limited)
    for limit in pool.vetting.limits:
        values[limit.name] = tuple(value for value in values[limit.name] if not limit.excludes(value))
        limited[limit.name] = limit.reason
    frozen = dict(pool.space.frozen)
    for name in frozen.keys() & tuned_with_host.keys():
        frozen[name] = f"it is tuned with the whole of `{tuned_with_host[name]}`"
    return replace(
        result,
        space=values,
        limited=limited,
        frozen=frozen,
        candidates=len(pool.candidates),
        compiled=sum(1 for candidate in pool.candidates if candidate.build),
    )


def _with_selection(result: KernelResult, pool: CandidatePool, selection: Selection) -> KernelResult:
    baseline = selection.baseline
    best = selection.best
    return replace(
        result,
        baseline=pool.space.launchable(baseline) if baseline else None,
        best=pool.space.launchable(best) if best else None,
        transformed=pool.space.launchable(selection.transformed) if selection.transformed else None,
        changed=_changes(baseline.config, best.config) if baseline and best else {},
        load=_load(pool, best.config) if best else None,
    )


def _with_trials(result: KernelResult, search: Search, context: RunContext) -> KernelResult:
    space = search.pool.space
    decisions = [space.launchable(decision) for decision in search.decisions()]
    context.observer.decided(search.pool.launch, decisions)
    dropped = Counter(decision.reason for decision in decisions if decision.action == "dropped")
    gain_left_pct = None
    if search.best():
        gain_left_pct = round(-100 * math.expm1(-search.acquisition().gain_left), 2)
    return replace(
        result,
        trials=tuple(space.launchable(trial) for trial in search.trials),
        measurements=search.spent,
        ending=search.ending if search.trials else None,
        gain_left_pct=gain_left_pct,
        dropped=dict(dropped.most_common()),
    )


def _changes(before: Config, after: Config) -> dict[str, tuple[Setting, Setting]]:
    return {name: (before[name], value) for name, value in after.items() if before[name] != value}


def _load(pool: CandidatePool, config: Config) -> Load | None:
    """Return the model's view of a configuration, or None if it has none, or launches several kernels."""
    [candidate] = pool.add([config])
    if not candidate.estimate or candidate.analysis.further:
        return None
    batch = pool.model.batch([pool.case(candidate)], pool.gpu)
    flops, peak_tflops = flops_and_peak(batch)
    distinct_bytes = batch.demand.first_read_bytes + batch.demand.written_bytes
    return Load(
        limits_us=candidate.estimate.limits_us,
        flops=flops,
        distinct_bytes=float(np.take(distinct_bytes, 0)),
        peak_tflops=peak_tflops,
        bandwidth_gb_s=pool.gpu.dram_bandwidth_gb_s,
    )
