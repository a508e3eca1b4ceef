"""Finds what each constant of a Triton kernel does, by halving and doubling it. Its name plays no part.

A constant is tuned if it changes how the work is divided, while the kernel stays the same computation.
Otherwise it is "frozen" at the script's value, with a reason that the user is shown. Each step, to half or
twice the value, is judged twice:

1. By its workload, which the kernel's IR gives: the grid, tiles and loops, and the footprint, which is the
   memory touched. `base` is always the workload with the script's own values.
2. By evidence: the kernel is emulated on the CPU with both values, on inputs chosen to tell them apart.

Where the data decide which values are right, `limits.py` goes on to try further ones. `space.py` then turns
the probes into the values that a search may try.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.records.launch import Launch
from perfmodel.analysis.footprint import difference, less_read, less_written, more_written
from perfmodel.equivalence.evidence import Evidence, Hazard, Verdict, different, unknown
from perfmodel.workload import Workload
from tuner.space.space import Direction, Side

DERIVED = "`triton.heuristics` computes it"
"""The reason for freezing a value that is not the script's to pass."""
_NO_BLOCK_SIZES = {bool: "a boolean", str: "a string", float: "a float", int: "an integer below 1"}
"""The words for each type of constant that cannot be a block size."""
VOUCH = "If your data rule that out, vouch for other values with --space"
DIRECTIONS: tuple[Direction, ...] = ("below", "above")
_STEP_NAMES: dict[Direction, str] = {"below": "halving", "above": "doubling"}


@dataclass
class Probe:
    """The findings about one constant."""

    value: int = 0
    """The script's value. It is 0 for a constant that is frozen without being tried."""
    steps: dict[Direction, Workload] = field(default_factory=dict)
    """The kernel's workload at half and at twice the value, in that order, where it compiles."""
    frozen: str = ""
    """The reason, if the constant is not tuned."""
    limits: dict[Direction, int] = field(default_factory=dict)
    """The furthest value that may be used in a direction, where there is such a limit."""
    breakages: list[str] = field(default_factory=list)
    """For each limit, what the first value beyond it breaks."""
    data_matter: bool = False
    """Whether the data may decide which values are right."""
    unproven: dict[Direction, str] = field(default_factory=dict)
    """The directions that were shown to be neither right nor wrong, each with the reason."""
    overread: set[str] = field(default_factory=set)
    """The buffers of which a step reads less than the script does, with no wrong result seen."""

    @property
    def first_direction(self) -> Direction:
        """The step that decides whether the constant is tuned: halving, unless that does not compile."""
        return next(iter(self.steps))

    @property
    def first_step(self) -> Workload:
        """The workload in `first_direction`."""
        return self.steps[self.first_direction]

    def allows(self, value: int) -> bool:
        """Return whether a value is within the limits."""
        return self.limits.get("below", value) <= value <= self.limits.get("above", value)


def stepped(value: int, direction: Direction) -> int:
    """Return half or twice a value. Half of 1 is 0."""
    return value // 2 if direction == "below" else 2 * value


def probe_constants(
    launch: Launch, compiler: Compiler, base: Workload | None, checked: bool
) -> dict[str, Probe]:
    """Return a probe for each of a launch's constants. If `checked`, a GPU settles what the CPU cannot."""
    probes = {name: _new_probe(name, launch, base) for name in launch.constants}
    if base is None:
        return probes
    _analyse_steps(probes, launch, compiler)
    for name, probe in probes.items():
        probe.frozen = probe.frozen or _why_frozen_by_workloads(name, probe, launch, base)
    _gather_evidence(probes, launch, compiler, base, checked)
    for probe in probes.values():
        is_limited_everywhere = all(direction in probe.limits for direction in probe.steps)
        if not probe.frozen and probe.breakages and is_limited_everywhere:
            probe.frozen = probe.breakages[0]
    return probes


def _new_probe(name: str, launch: Launch, base: Workload | None) -> Probe:
    if name in launch.derived:
        return Probe(frozen=DERIVED)
    if base is None:
        return Probe(frozen="the kernel's IR could not be analysed")
    value = launch.constants[name]
    if type(value) is not int or value < 1:
        return Probe(frozen=f"{_NO_BLOCK_SIZES[type(value)]} is no block size, and may change the answer")
    return Probe(value=value)


def _analyse_steps(probes: Mapping[str, Probe], launch: Launch, compiler: Compiler) -> None:
    """Fill in the `steps` of every probe."""
    sides: list[Side] = []
    for name, probe in probes.items():
        sides += [(name, direction) for direction in DIRECTIONS if stepped(probe.value, direction)]
    tilings = [{name: stepped(probes[name].value, direction)} for name, direction in sides]
    for (name, direction), analysis in zip(sides, compiler.analyse(launch, tilings), strict=True):
        if analysis.workload:
            probes[name].steps[direction] = analysis.workload


def _why_frozen_by_workloads(name: str, probe: Probe, launch: Launch, base: Workload) -> str:
    """Return the reason that the workloads alone give for freezing a constant, or an empty string."""
    if not probe.steps:
        return "the kernel does not compile with half or twice the value"
    # A larger block may overrun for want of a mask, which rules out only that value. A smaller must work.
    if problem := _misplaced_accesses(base, probe.first_step):
        effect = f"{_STEP_NAMES[probe.first_direction]} it {problem}"
        return _tied_reason(launch, base, probe.first_step, effect)
    if probe.first_direction == "above" and launch.key.fixed_grid and _only_pads(base, probe.first_step):
        return "the host's grid is tied to it: doubling it only adds padding"
    is_in_autotuner_list = any(name in config for config in launch.listed)
    if not is_in_autotuner_list and not any(_divides_work(base, step) for step in probe.steps.values()):
        return "it does not change how the work is divided, so it may change the answer"
    return ""


def _gather_evidence(
    probes: Mapping[str, Probe], launch: Launch, compiler: Compiler, base: Workload, checked: bool
) -> None:
    """Emulate each step that the workloads have not ruled out, and record the verdict in its probe."""
    sides: list[Side] = []
    for name, probe in probes.items():
        for direction, workload in probe.steps.items():
            if not probe.frozen and not _misplaced_accesses(base, workload):
                sides.append((name, direction))
    questions = [
        EvidenceQuestion(launch, {name: stepped(probes[name].value, direction)}) for name, direction in sides
    ]
    # The space will next ask about the script's own tiling, for `num_stages`. That can be started now.
    asked_next = [EvidenceQuestion(launch, {})] if base.dots else []
    for (name, direction), emulated in zip(sides, compiler.evidence(questions, asked_next), strict=True):
        probe = probes[name]
        probe.data_matter |= emulated.data_matter
        evidence = _with_footprints(emulated, base, probe.steps[direction])
        if evidence.verdict == Verdict.DIFFERENT:
            _record_wrong_step(probe, direction, evidence, launch, base)
            continue
        probe.overread |= less_read(base.footprint, probe.steps[direction].footprint)
        if evidence.verdict != Verdict.SAME:
            _record_unproven_step(probe, direction, evidence, checked)


def _record_wrong_step(
    probe: Probe, direction: Direction, evidence: Evidence, launch: Launch, base: Workload
) -> None:
    """Close one direction. Freeze the constant if the way in which the step fails rules out both."""
    workload = probe.steps[direction]
    effect = f"{_STEP_NAMES[direction]} it {evidence.detail}"
    probe.limits[direction] = probe.value
    probe.breakages.append(effect)
    if evidence.hazard == Hazard.INTEGERS:
        if direction == "below" and _only_pads(base, probe.steps.get("above")):
            probe.frozen = f"it must cover a length that the data give: {effect}. {VOUCH}"
    elif evidence.hazard == Hazard.ANSWER and direction == probe.first_direction:
        if workload.grid == base.grid or less_read(base.footprint, workload.footprint):
            probe.frozen = _tied_reason(launch, base, workload, effect)
        else:
            probe.frozen = f"it changes the answer: {effect}"


def _record_unproven_step(probe: Probe, direction: Direction, evidence: Evidence, checked: bool) -> None:
    """Leave a step for the GPU to check. If there will be no such check, rule the step out."""
    effect = f"{_STEP_NAMES[direction]} it {evidence.detail}"
    is_first = direction == probe.first_direction
    # A constant that cannot safely be halved may be tied to the data, and so be unsafe to double too.
    for doubted_direction in DIRECTIONS if is_first else (direction,):
        probe.unproven[doubted_direction] = effect
    if checked:
        return
    probe.limits[direction] = probe.value
    if is_first and not probe.frozen:
        probe.frozen = f"it needs a GPU to check: {effect}"


def _with_footprints(evidence: Evidence, base: Workload, other: Workload) -> Evidence:
    """Correct the evidence by the footprints. Emulation sees a few programs, and they see the whole grid."""
    old = base.footprint
    new = other.footprint
    if evidence.verdict == Verdict.SAME:
        if written_less := less_written(old, new):
            detail = f"leaves part of `{written_less[0]}` unwritten"
            return unknown(detail) if base.assumptions else different(detail)
        if written_more := more_written(old, new):
            return unknown(f"writes more to `{written_more[0]}`")
    is_doubtful = evidence.verdict == Verdict.SUSPECT or (
        evidence.verdict == Verdict.UNKNOWN and _same_grid_and_loops(base, other)
    )
    if is_doubtful and (read_less := less_read(old, new)):
        return different(f"leaves part of `{min(read_less)}` unread")
    return evidence


def _tied_reason(launch: Launch, base: Workload, other: Workload, effect: str) -> str:
    """Return the reason for freezing a constant on which something outside the kernel depends."""
    if other.grid != base.grid:
        return f"it sizes a buffer or changes the answer: {effect}"
    if launch.key.fixed_grid:
        return f"the host's grid, or a size that it must cover, is tied to it: {effect}"
    return f"the shape of the data is tied to it: {effect}"


def _misplaced_accesses(base: Workload, other: Workload) -> str | None:
    """Say how `other` touches other memory. Reading less is allowed, as it matters only if outputs change."""
    return difference(base.footprint, other.footprint, overread=base.footprint.reads)


def _only_pads(base: Workload, doubled: Workload | None) -> bool:
    """Return whether doubling a constant gives larger tiles, and neither fewer programs nor shorter loops."""
    if doubled is None:
        return False
    return tile_shapes(doubled) != tile_shapes(base) and _same_grid_and_loops(base, doubled)


def _same_grid_and_loops(base: Workload, other: Workload) -> bool:
    return other.grid == base.grid and other.loops == base.loops


def _divides_work(base: Workload, other: Workload) -> bool:
    """Return whether a step changes the tiles, the grid, the order of the accesses or a loop's pipelining."""
    reorders_reads = base.footprint.read_order != other.footprint.read_order
    reorders_writes = base.footprint.write_order != other.footprint.write_order
    return (
        tile_shapes(other) != tile_shapes(base)
        or other.grid != base.grid
        or (reorders_reads and reorders_writes)
        or sets_stages(base, other)
    )


def tile_shapes(workload: Workload) -> set[tuple[int, ...]]:
    """Return the shapes of a kernel's loads, stores and dots."""
    return {operation.shape for operation in (*workload.accesses, *workload.dots)}


def sets_stages(base: Workload, other: Workload) -> bool:
    """Return whether two workloads differ in the `num_stages` that their loops ask for."""
    return _loop_stages(base) != _loop_stages(other)


def _loop_stages(workload: Workload) -> set[int]:
    return {loop.num_stages for loop in workload.loops if loop.num_stages is not None}
