"""Tells a kernel's author what to change, ranked by the gain that the analytical model predicts.

`tuner explain` prints this advice, and a language model that proposes configurations is shown it too. There
are three kinds:

- `source_findings` are edits to the kernel's source. The model times the kernel with and without each edit.
- `configuration_faults` are problems that other block sizes, warps or stages could mend.
- `advice` puts findings into words, or gives a general hint about the bottleneck if there is no finding.

A `Plan` is one configuration of the kernel on one GPU, and `now` is the model's estimate for that plan. A
*program* is one block of threads, and a *wave* is as many programs as the GPU holds at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from perfmodel.advice.rewrites import MIN_ITERATIONS, rewrites
from perfmodel.estimate import Estimate, estimate
from perfmodel.lowering.plan import Plan
from perfmodel.workload import TOP_LEVEL

MIN_SPEEDUP = 1.05
"""A finding that gains less than this is not shown."""
PROGRAMS_PER_SM = 4
"""The aim when a loop is split among more programs."""

_MIN_BUSY_SM_SHARE = 0.75
_MANY_WAVES = 4
"""With this many waves, a mostly empty last one costs little."""
_MIN_LAST_WAVE_FILL = 0.4
_MIN_UNMASKED_SHARE = 0.6
_MIN_ROWS_WORTH_WGMMA = 32

_HINTS_BY_BOTTLENECK = {
    "launch": "The launch takes most of the time: fuse the kernel with its neighbours, or use a CUDA graph.",
    "dispatch": "Starting programs takes longer than running them: give each more work.",
    "latency": "Programs mostly wait: load more in each iteration, add stages, or fit more on an SM.",
    "dram": "DRAM is the limit: only moving fewer bytes helps, by fusing or with narrower types.",
    "l2": "L2 is the limit: larger tiles read shared data less often.",
    "shared": "Shared memory is the limit: give each warp a larger part of the tile.",
    "atomics": "Atomics are the limit: reduce more within a program before updating memory.",
    "special": "Special functions are the limit: hoist divisions and exponentials out of loops.",
}


@dataclass(frozen=True)
class Finding:
    """A problem in a kernel, the change that would mend it, and the predicted gain."""

    kind: str
    """A short name for the problem, such as "strided"."""
    line: str
    """`file:line`."""
    problem: str
    change: str
    speedup: float
    """The predicted time now, over the predicted time with this change alone."""
    config: Mapping[str, bool | int | float | str | None] | None = None
    """The whole new configuration, if the change is one of configuration."""

    def __str__(self) -> str:
        file_and_line = self.line.rpartition("/")[2]
        return f"{file_and_line}: {self.problem}: {self.change}. Predicted {self.speedup:.2f} times as fast."


def source_findings(plan: Plan, now: Estimate) -> list[Finding]:
    """Return the edits to the source that are worth making, with the largest gain first.

    An edited kernel has not been compiled. So the present kernel is also estimated as if it had not been,
    and the errors of the two forecasts cancel.
    """
    edits = rewrites(plan)
    workloads = [plan.workload] + [edit.workload for edit in edits]
    before, *afters = estimate([(workload, plan.options, None) for workload in workloads], plan.gpu)

    findings = []
    if split := _split_loop_finding(plan, before):
        findings.append(split)
    for edit, after in zip(edits, afters, strict=True):
        before_us = before.time_us
        if edit.kind == "fp64" and now.compiled:
            # Only the machine code shows how long a function is in fp64.
            [compiled] = estimate([(plan.workload, plan.options, now.facts)], plan.gpu)
            before_us = max(before_us, compiled.time_us)
        speedup = before_us / after.time_us
        findings.append(
            Finding(kind=edit.kind, line=edit.line, problem=edit.problem, change=edit.change, speedup=speedup)
        )
    return ranked(findings)


def ranked(findings: list[Finding]) -> list[Finding]:
    """Drop the findings that gain too little, and sort the others with the largest gain first."""
    worthwhile = [finding for finding in findings if finding.speedup >= MIN_SPEEDUP]
    return sorted(worthwhile, key=lambda finding: -finding.speedup)


def configuration_faults(plan: Plan, now: Estimate) -> list[str]:
    """Return the problems that another configuration could mend, each as a clause of a sentence."""
    workload = plan.workload
    faults = []
    if now.facts.spill_bytes:
        faults.append(f"each thread spills {now.facts.spill_bytes} bytes")
    if now.bound == "dispatch":
        faults.append("programs do too little to pay for their start")

    waves = workload.programs / (now.resident_programs * plan.gpu.sm_count)
    last_wave_fill = waves % 1
    if _leaves_sms_idle(plan):
        faults.append(f"{workload.programs} programs leave SMs idle")
    elif 1 < waves < _MANY_WAVES and 0 < last_wave_fill < _MIN_LAST_WAVE_FILL:
        faults.append(f"the last of {waves:.1f} waves is mostly empty")

    largest_access = max(workload.accesses, key=lambda access: access.total_bytes, default=None)
    if largest_access and largest_access.active_share < _MIN_UNMASKED_SHARE:
        faults.append(f"{1 - largest_access.active_share:.0%} of the tile is masked")
    if _misses_wgmma(plan):
        faults.append("the dot cannot use wgmma, which needs 64 rows and a multiple of 4 warps")
    return faults


def advice(findings: list[Finding], now: Estimate) -> list[str]:
    """Return a sentence for each finding. If there is none, return a hint about the bottleneck, if any."""
    if findings:
        return [str(finding) for finding in findings]
    if now.bound in _HINTS_BY_BOTTLENECK:
        return [_HINTS_BY_BOTTLENECK[now.bound]]
    return []


def _leaves_sms_idle(plan: Plan) -> bool:
    return plan.workload.programs < _MIN_BUSY_SM_SHARE * plan.gpu.sm_count


def _misses_wgmma(plan: Plan) -> bool:
    """Return whether a fairly large matrix product on Hopper falls back on the slower `mma` instruction."""
    if plan.gpu.target != "sm_90":
        return False
    for dot, matrix in plan.matrices:
        _, rows, _, _ = dot.shape
        if matrix.instruction == "mma" and rows >= _MIN_ROWS_WORTH_WGMMA:
            return True
    return False


def _split_loop_finding(plan: Plan, now: Estimate) -> Finding | None:
    """Suggest splitting a long loop among more programs, if there are too few programs to fill the GPU.

    That shortens each program and puts more SMs to work, but takes a second launch to combine the parts.
    """
    programs = plan.workload.programs
    sm_count = plan.gpu.sm_count
    looped_accesses = [access for access in plan.workload.accesses if access.loop != TOP_LEVEL]
    if not looped_accesses or not _leaves_sms_idle(plan):
        return None
    busiest_access = max(looped_accesses, key=lambda access: access.total_bytes)
    parts_to_fill_gpu = PROGRAMS_PER_SM * sm_count // programs
    min_iterations_per_part = MIN_ITERATIONS / 2
    parts = min(parts_to_fill_gpu, int(busiest_access.count / min_iterations_per_part))
    if parts <= 1:
        return None

    launch_us = now.limits_us["launch"]
    shortened_us = (now.time_us - launch_us) / parts
    pipeline_us = max(time_us for name, time_us in now.limits_us.items() if name not in ("launch", "latency"))
    gain_in_sms = min(parts, sm_count / programs)
    after_us = max(shortened_us, pipeline_us / gain_in_sms, now.limits_us["dram"]) + 2 * launch_us
    return Finding(
        kind="few_programs",
        line=busiest_access.line,
        problem=f"{programs} programs leave most of the {sm_count} SMs idle",
        change=f"split this loop among {parts} programs, and combine their results",
        speedup=now.time_us / after_us,
    )
