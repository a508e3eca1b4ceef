"""Finds what each of a kernel's constants does, by halving and doubling it.

A constant is tuned if it changes how the work is divided, and the kernel stays the same computation. Where
data decide that, the furthest values are tried too, and the first that is wrong is found by bisection.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.records.config import Setting
from collectors.records.launch import Launch
from collectors.records.launch_details import TritonDetails
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference, less_read, less_written, more_written
from perfmodel.equivalence.evidence import Evidence, Hazard, Verdict, different, unknown
from perfmodel.lowering.matrix import capability
from perfmodel.workload import Workload
from tuner.space.space import Direction

DERIVED = "`triton.heuristics` computes it"
VOUCH = "If your data rule that out, vouch for other values with --space"
_CHANGES: dict[Direction, str] = {"below": "halving", "above": "doubling"}


@dataclass
class Probe:
    value: int = 0
    steps: dict[Direction, Workload] = field(default_factory=dict)
    """The kernel's workload at half and at twice the value, where it compiles."""
    frozen: str = ""
    """The reason, if it is not tuned."""
    limits: dict[Direction, int] = field(default_factory=dict)
    """The furthest value that may be used on a side."""
    breakages: list[str] = field(default_factory=list)
    """What the first value beyond each limit breaks."""
    data_matter: bool = False
    unproven: dict[Direction, str] = field(default_factory=dict)
    overread: set[str] = field(default_factory=set)

    @property
    def workloads(self) -> list[Workload]:
        return list(self.steps.values())

    def allows(self, value: int) -> bool:
        return self.limits.get("below", value) <= value <= self.limits.get("above", value)

    def step(self, side: Direction) -> int:
        return self.value // 2 if side == "below" else 2 * self.value


def probe_constants(
    launch: Launch, compiler: Compiler, base: Workload | None, checked: bool
) -> dict[str, Probe]:
    """`checked` says that a GPU will settle what the CPU cannot."""
    probes = {name: _unprobed(name, launch, base) for name in launch.constants}
    if base is None:
        return probes
    steps = [(name, side) for name, probe in probes.items() for side in _CHANGES if probe.step(side)]
    analyses = compiler.analyse(launch, [{name: probes[name].step(side)} for name, side in steps])
    for (name, side), analysis in zip(steps, analyses, strict=True):
        probes[name].steps |= {side: analysis.workload} if analysis.workload else {}
    for name, probe in probes.items():
        probe.frozen = probe.frozen or _why_frozen(name, launch, base, probe)
    steps = [
        (name, side)
        for name, probe in probes.items()
        for side, workload in probe.steps.items()
        if not (probe.frozen or _misplaces(base, workload))
    ]
    questions = [EvidenceQuestion(launch, {name: probes[name].step(side)}) for name, side in steps]
    ahead = [EvidenceQuestion(launch, {})] if base.dots else []  # The space needs it next, for `num_stages`.
    for (name, side), evidence in zip(steps, compiler.evidence(questions, ahead), strict=True):
        _apply(evidence, probes[name], side, launch, base, checked)
    for probe in probes.values():
        if not probe.frozen and probe.breakages and all(side in probe.limits for side in probe.steps):
            probe.frozen = probe.breakages[0]
    return probes


def find_limits(
    launch: Launch, compiler: Compiler, probes: dict[str, Probe], values: dict[str, list[int]]
) -> None:
    """Narrow each probe's limits to the part of its `values` that is right, where data may decide that."""

    def is_wrong(evidence: Evidence) -> bool:
        return evidence.verdict == Verdict.DIFFERENT and evidence.hazard != Hazard.ANSWER

    def evidence_at(name: str, value: int) -> Evidence:
        return compiler.evidence([EvidenceQuestion(launch, {name: value})])[0]

    sides = [
        (name, side, outward)
        for name, probe in probes.items()
        for side in _CHANGES
        if probe.data_matter and (outward := _outward(probe, side, values.get(name, ())))[1:]
    ]
    # The very furthest value often takes too long to follow, so the middle one is tried too.
    tried = [{name: outward[place]} for name, _, outward in sides for place in (len(outward) // 2, -1)]
    answers = compiler.evidence([EvidenceQuestion(launch, tiling) for tiling in tried])
    for (name, side, outward), middle, furthest in zip(sides, answers[::2], answers[1::2], strict=True):
        if is_wrong(middle) or is_wrong(furthest):
            end = len(outward) // 2 if is_wrong(middle) else len(outward) - 1
            first = bisect.bisect(
                outward, False, 1, end, key=lambda value: is_wrong(evidence_at(name, value))
            )
            probes[name].limits[side] = outward[first - 1]
            probes[name].breakages.append(
                f"at {outward[first]} it {evidence_at(name, outward[first]).detail}"
            )


def _outward(probe: Probe, side: Direction, values: Sequence[int]) -> list[int]:
    """Return the allowed values on one side, the nearest first."""
    allowed = sorted(filter(probe.allows, values))
    if side == "above":
        return [value for value in allowed if value > probe.value]
    return [value for value in allowed[::-1] if value < probe.value]


def _unprobed(name: str, launch: Launch, base: Workload | None) -> Probe:
    if name in launch.derived:
        return Probe(frozen=DERIVED)
    if base is None:
        return Probe(frozen="the kernel's IR could not be analysed")
    if type(value := launch.constants[name]) is not int or value < 1:
        return Probe(frozen="it is not a positive integer, so it is no block size and may change the answer")
    return Probe(value)


def _why_frozen(name: str, launch: Launch, base: Workload, probe: Probe) -> str:
    if not probe.steps:
        return "the kernel does not compile with half or twice the value"
    # A larger block may overrun for want of a mask, which rules out only that value. A smaller must work.
    side, nearest = next(iter(probe.steps.items()))
    if problem := _misplaces(base, nearest):
        return _tied(launch, base, nearest, f"{_CHANGES[side]} it {problem}")
    if side == "above" and launch.key.fixed_grid and _only_pads(base, nearest):
        return "the host's grid is tied to it: doubling it only adds padding"
    listed = any(name in config for config in launch.listed)
    if not listed and not any(_divides_work(base, workload) for workload in probe.workloads):
        return "it does not change how the work is divided, so it may change the answer"
    return ""


def _apply(
    evidence: Evidence, probe: Probe, side: Direction, launch: Launch, base: Workload, checked: bool
) -> None:
    workload = probe.steps[side]
    nearest = side == next(iter(probe.steps))
    probe.data_matter |= evidence.data_matter
    evidence = _with_footprints(evidence, base, workload)
    effect = f"{_CHANGES[side]} it {evidence.detail}"
    if evidence.verdict == Verdict.DIFFERENT:
        probe.limits[side] = probe.value
        probe.breakages.append(effect)
        if (
            evidence.hazard == Hazard.INTEGERS
            and side == "below"
            and _only_pads(base, probe.steps.get("above"))
        ):
            probe.frozen = f"it must cover a length that the data give: {effect}. {VOUCH}"
        elif evidence.hazard != Hazard.ANSWER or not nearest:
            pass
        elif workload.grid == base.grid or less_read(base.footprint, workload.footprint):
            probe.frozen = _tied(launch, base, workload, effect)
        else:
            probe.frozen = f"it changes the answer: {effect}"
        return
    probe.overread |= less_read(base.footprint, workload.footprint)
    if evidence.verdict != Verdict.SAME:
        # A constant that cannot safely be halved may be tied to the data, and so be unsafe to double too.
        probe.unproven |= dict.fromkeys(_CHANGES if nearest else [side], effect)
        if not checked:
            probe.limits[side] = probe.value
        if nearest and not checked:
            probe.frozen = probe.frozen or f"it needs a GPU to check: {effect}"


def _only_pads(base: Workload, doubled: Workload | None) -> bool:
    """Return whether doubling a constant gives larger tiles, and neither fewer programs nor shorter loops."""
    if doubled is None:
        return False
    return tile_shapes(doubled) != tile_shapes(base) and (doubled.grid, doubled.loops) == (
        base.grid,
        base.loops,
    )


def _with_footprints(evidence: Evidence, base: Workload, other: Workload) -> Evidence:
    """Emulation sees a few programs, and the footprints see the whole grid."""
    old = base.footprint
    new = other.footprint
    if evidence.verdict == Verdict.SAME and (thinned := less_written(old, new)):
        detail = f"leaves part of `{thinned[0]}` unwritten"
        return unknown(detail) if base.assumptions else different(detail)
    if evidence.verdict == Verdict.SAME and (thickened := more_written(old, new)):
        return unknown(f"writes more to `{thickened[0]}`")
    same_steps = (other.grid, other.loops) == (base.grid, base.loops)
    doubted = evidence.verdict == Verdict.SUSPECT or (evidence.verdict == Verdict.UNKNOWN and same_steps)
    if doubted and (unread := less_read(old, new)):
        return different(f"leaves part of `{min(unread)}` unread")
    return evidence


def _misplaces(base: Workload, other: Workload) -> str | None:
    """How it touches other memory, apart from reading less, which matters only if the outputs change."""
    return difference(base.footprint, other.footprint, overread=base.footprint.reads)


def _tied(launch: Launch, base: Workload, other: Workload, effect: str) -> str:
    if other.grid != base.grid:
        return f"it sizes a buffer or changes the answer: {effect}"
    tied = (
        "the host's grid, or a size that it must cover," if launch.key.fixed_grid else "the shape of the data"
    )
    return f"{tied} is tied to it: {effect}"


def warp_specialising(
    launch: Launch, compiler: Compiler, base: Workload | None, gpu: GpuSpec
) -> dict[str, tuple[Setting, ...]]:
    """Both values of each flag that switches `tl.range(warp_specialize=...)`, from Hopper on."""
    if not (base and base.dots and gpu.vendor == "nvidia" and capability(gpu) >= 90):
        return {}
    flags = {name: value for name, value in launch.constants.items() if name not in launch.derived}
    flips = [{name: type(value)(not value)} for name, value in flags.items() if value in (0, 1)]

    def specialised(workload: Workload) -> bool:
        return any(loop.warp_specialized for loop in workload.loops)

    flips = [
        flip
        for flip, analysis in zip(flips, compiler.analyse(launch, flips), strict=True)
        if analysis.workload and specialised(analysis.workload) != specialised(base)
    ]
    answers = compiler.evidence([EvidenceQuestion(launch, flip) for flip in flips])
    return {
        name: tuple(sorted((value, flags[name])))
        for flip, evidence in zip(flips, answers, strict=True)
        for name, value in flip.items()
        if not evidence.differs
    }


def warps_are_tied(launch: Launch, compiler: Compiler) -> bool:
    """Whether a Gluon kernel compiles only with its own number of warps."""
    assert isinstance(launch.details, TritonDetails)
    if not launch.details.explicit_layouts or len({config.get("num_warps") for config in launch.listed}) > 1:
        return False
    warps = int(launch.options["num_warps"])
    others = [{"num_warps": count} for count in (warps // 2, 2 * warps) if count]
    return all(analysis.status != Status.OK for analysis in compiler.analyse(launch, others))


def tile_shapes(workload: Workload) -> set[tuple[int, ...]]:
    return {operation.shape for operation in (*workload.accesses, *workload.dots)}


def sets_stages(base: Workload, other: Workload) -> bool:
    before, after = ({loop.num_stages for loop in workload.loops} - {None} for workload in (base, other))
    return before != after


def _divides_work(base: Workload, other: Workload) -> bool:
    before, after = base.footprint, other.footprint
    reorders = before.read_order != after.read_order and before.write_order != after.write_order
    retiles = tile_shapes(other) != tile_shapes(base)
    return retiles or other.grid != base.grid or reorders or sets_stages(base, other)
