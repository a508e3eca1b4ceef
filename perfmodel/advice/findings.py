"""Ranks what could be changed in a kernel by the gain that the analytical model predicts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from perfmodel.advice.rewrites import MIN_ITERATIONS, rewrites
from perfmodel.estimate import Estimate, estimate
from perfmodel.lowering.plan import Plan
from perfmodel.workload import TOP_LEVEL

MIN_SPEEDUP = 1.05
PROGRAMS_PER_SM = 4

_BY_BOUND = {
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
    kind: str
    line: str
    """`file:line`."""
    problem: str
    change: str
    speedup: float
    """The predicted time now, over that with this change alone."""
    config: Mapping[str, bool | int | float | str | None] | None = None
    """If the change is one of configuration, the whole new one."""

    def __str__(self) -> str:
        where = self.line.rpartition("/")[2]
        return f"{where}: {self.problem}: {self.change}. Predicted {self.speedup:.2f} times as fast."


def source_findings(plan: Plan, now: Estimate) -> list[Finding]:
    """The largest gain first. Both sides of a ratio are from the IR alone, so that their errors cancel."""
    changes = rewrites(plan)
    workloads = [plan.workload, *(change.workload for change in changes)]
    before, *afters = estimate([(workload, plan.options, None) for workload in workloads], plan.gpu)
    [compiled] = estimate([(plan.workload, plan.options, now.facts if now.compiled else None)], plan.gpu)
    found = list(_on_too_few_programs(plan, before))
    for change, after in zip(changes, afters, strict=True):
        # Only the machine code shows how long a function is in fp64.
        before_us = max(before.time_us, compiled.time_us) if change.kind == "fp64" else before.time_us
        found.append(
            Finding(change.kind, change.line, change.problem, change.change, before_us / after.time_us)
        )
    return ranked(found)


def ranked(findings: list[Finding]) -> list[Finding]:
    return sorted(
        (found for found in findings if found.speedup >= MIN_SPEEDUP), key=lambda found: -found.speedup
    )


def _on_too_few_programs(plan: Plan, now: Estimate) -> Iterator[Finding]:
    """Splitting a loop shortens each program, and costs a second launch to combine the parts."""
    workload, sm_count = plan.workload, plan.gpu.sm_count
    looped = [access for access in workload.accesses if access.loop != TOP_LEVEL]
    if workload.programs >= 0.75 * sm_count or not looped:
        return
    busiest = max(looped, key=lambda access: access.total_bytes)
    if (
        parts := min(PROGRAMS_PER_SM * sm_count // workload.programs, int(2 * busiest.count / MIN_ITERATIONS))
    ) > 1:
        launch_us, spread = now.limits_us["launch"], min(parts, sm_count / workload.programs)
        pipes_us = max(
            time_us for name, time_us in now.limits_us.items() if name not in ("launch", "latency")
        )
        after_us = (
            max((now.time_us - launch_us) / parts, pipes_us / spread, now.limits_us["dram"]) + 2 * launch_us
        )
        problem = f"{workload.programs} programs leave most of the {sm_count} SMs idle"
        change = f"split this loop among {parts} programs, and combine their results"
        yield Finding("few_programs", busiest.line, problem, change, now.time_us / after_us)


def configuration_faults(plan: Plan, now: Estimate) -> list[str]:
    """What another configuration could mend, as clauses."""
    workload, gpu, faults = plan.workload, plan.gpu, []
    waves = workload.programs / (now.resident_programs * gpu.sm_count)
    largest = max(workload.accesses, key=lambda access: access.total_bytes, default=None)
    if now.facts.spill_bytes:
        faults.append(f"each thread spills {now.facts.spill_bytes} bytes")
    if now.bound == "dispatch":
        faults.append("programs do too little to pay for their start")
    if workload.programs < 0.75 * gpu.sm_count:
        faults.append(f"{workload.programs} programs leave SMs idle")
    elif 1 < waves < 4 and 0 < waves % 1 < 0.4:
        faults.append(f"the last of {waves:.1f} waves is mostly empty")
    if largest and largest.active_share < 0.6:
        faults.append(f"{1 - largest.active_share:.0%} of the tile is masked")
    if gpu.target == "sm_90" and any(
        m.instruction == "mma" and dot.shape[1] >= 32 for dot, m in plan.matrices
    ):
        faults.append("the dot cannot use wgmma, which needs 64 rows and a multiple of 4 warps")
    return faults


def advice(findings: list[Finding], now: Estimate) -> list[str]:
    return list(map(str, findings)) or list(filter(None, [_BY_BOUND.get(now.bound)]))
