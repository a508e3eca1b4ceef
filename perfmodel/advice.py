"""Suggests changes to a kernel's source or configuration, from its estimate."""

from collections.abc import Iterator

from perfmodel.estimate import Estimate
from perfmodel.lowering.plan import Plan
from perfmodel.workload import SECTOR_BYTES, Site

NOTABLE_SHARE = 0.1
"""Accesses that move less of a program's bytes than this are not worth a remark."""

_BY_BOUND = {
    "launch": "The launch takes most of the time: fuse the kernel with its neighbours, or use a CUDA graph.",
    "dispatch": "Starting programs takes longer than running them: give each more work.",
    "latency": "Programs mostly wait: load more in each iteration, add stages, or fit more on an SM.",
    "dram": "DRAM is the limit: only moving fewer bytes helps, by fusing or with narrower types.",
    "l2": "L2 is the limit: larger tiles read shared data less often.",
    "shared": "Shared memory is the limit: give each warp a larger part of the tile.",
    "atomics": "Atomics are the limit: reduce more within a program before updating memory.",
    "special": "Special functions are the limit: hoist divisions and exponentials, or use `tl.exp2`.",
}


def advise(plan: Plan, estimate: Estimate) -> list[str]:
    remarks = [*_on_resources(plan, estimate), *_on_sites(plan), _BY_BOUND.get(estimate.bound)]
    return list(dict.fromkeys(filter(None, remarks)))


def _on_resources(plan: Plan, estimate: Estimate) -> Iterator[str]:
    workload, gpu = plan.workload, plan.gpu
    if estimate.facts.spill_bytes:
        yield f"Each thread spills {estimate.facts.spill_bytes} bytes: use smaller tiles or more warps."
    waves = workload.programs / (estimate.resident_programs * gpu.sm_count)
    if workload.programs < 0.75 * gpu.sm_count:
        yield f"{workload.programs} programs leave SMs idle: use smaller tiles, or split a loop."
    elif 1 < waves < 4 and 0 < waves % 1 < 0.4:
        yield f"The grid takes {waves:.1f} waves, so the last is mostly empty: try another tile size."
    if workload.longest_program > 1.5 and waves < 4:
        yield f"The longest program does {workload.longest_program:.1f} times the mean's work: balance them."


def _on_sites(plan: Plan) -> Iterator[str]:
    accesses = plan.workload.accesses
    total_bytes = sum(access.total_bytes for access in accesses)
    for access, vector in zip(accesses, plan.vectors, strict=True):
        if access.total_bytes < NOTABLE_SHARE * total_bytes:
            continue
        used = access.distinct_bytes / max(access.sectors * SECTOR_BYTES, 1)
        narrow = vector * access.element_bytes < 8 and not access.descriptor
        if access.active_share < 0.6:
            yield _with_line(
                access, f"{1 - access.active_share:.0%} of the tile is masked: use a smaller block."
            )
        elif used < 0.6 and access.elements > 1:
            cure = "widen the tile along the contiguous axis"
            yield _with_line(access, f"only {used:.0%} of each sector is used: {cure}.")
        elif narrow and access.elements >= 4 * plan.threads:
            yield _with_line(access, "the access is not vectorised: make sizes and strides multiples of 16.")
    for dot, matrix in plan.matrices:
        if matrix.instruction == "fma":
            yield _with_line(dot, f"this {dot.dtype} dot uses no tensor cores on the {plan.gpu.name}.")
        elif matrix.instruction == "mma" and plan.gpu.target == "sm_90" and dot.shape[1] >= 32:
            yield _with_line(dot, "the faster wgmma instruction needs 64 rows and a multiple of 4 warps.")


def _with_line(site: Site, remark: str) -> str:
    return f"{site.line.rpartition('/')[2]}: {remark}"
