"""Marks the host functions that use a kernel's frozen block size, and gives each its space."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from collectors.compile.compiler import Compiler
from collectors.records.config import Setting
from collectors.records.launch import Launch
from collectors.records.launch_details import TritonDetails
from collectors.records.marks import Mark, MarkedFunction
from collectors.records.outcomes import Analysis
from collectors.source.host_function import HostSource
from hardware_specs import GpuSpec
from perfmodel.workload import Workload
from tuner.backends.triton.probes import Probe, tile_shapes
from tuner.backends.triton.space import triton_space, value_range
from tuner.space.space import Space, Values

LAUNCH_OPTIONS = ("num_warps", "num_stages")


def marks_for(launches: Sequence[Launch], compiler: Compiler, gpu: GpuSpec) -> tuple[MarkedFunction, ...]:
    """For each function, by the first of its launches that needs it."""
    found: dict[tuple[str, str], MarkedFunction] = {}
    for launch in {(launch.details.caller, launch.kernel): launch for launch in reversed(launches)}.values():
        if not isinstance(launch.details, TritonDetails) or launch.details.in_host or launch.serving_obstacle:
            continue
        source = HostSource.of(launch)
        if launch.details.caller and source and (marks := _marks(launch, source, compiler, gpu)):
            where = Path(launch.details.caller.file).name, source.tree_digest, launch.details.caller.function
            found[launch.details.caller.file, launch.details.caller.function] = MarkedFunction(
                *where, launch.kernel, marks
            )
    return tuple(found.values())


def _marks(launch: Launch, source: HostSource, compiler: Compiler, gpu: GpuSpec) -> tuple[Mark, ...]:
    passed = [name for name, value in launch.constants.items() if type(value) is int and value > 1]
    passed = [name for name in passed if name not in (*launch.derived, *next(iter(launch.listed), ()))]
    hosts = {name: mark for name in passed if source.divides_by(name) and (mark := source.host_mark(name))}
    checkable = source.returns_a_value() or (launch.details.caller and launch.details.caller.takes_tensors)
    if not (hosts and checkable and source.keeps_values_to_itself()):
        return ()
    space = triton_space(launch, compiler, gpu, {}, checked=True)
    settled = _settled(space)
    if all(name in settled or not block_sizes(launch, name, compiler) for name in hosts):
        return ()
    regridded = {term.constant for term in launch.details.grid_terms}
    alone = [name for name in passed if name in settled - regridded - hosts.keys()]
    alone += [name for name in LAUNCH_OPTIONS if name in space.values and not launch.listed]
    tiles = [mark for name, mark in hosts.items() if block_sizes(launch, name, compiler)]
    return (*tiles, *(source.launch_mark(name) for name in alone if name not in space.ineffective_options))


def _settled(space: Space) -> set[str]:
    return space.values.keys() - {name for name, _ in space.unproven}


def block_sizes(launch: Launch, name: str, compiler: Compiler) -> list[int]:
    """The values to try for a constant, or none if it sizes no tile."""
    probe = Probe(int(launch.constants[name]))
    base, *steps = compiler.analyse(launch, [{}, {name: probe.step("below")}, {name: probe.step("above")}])
    other = next((step.workload for step in steps if step.workload), None)
    if not (base.workload and other) or tile_shapes(other) == tile_shapes(base.workload):
        return []
    return value_range(base.workload, other, probe.value)


def with_marked_choices(launches: Sequence[Launch], compiler: Compiler, gpu: GpuSpec) -> tuple[Launch, ...]:
    """Give each marked function's call the values of its kernel's launch.

    It is dropped if it made none, or if it could vary no more than that launch can by itself.
    """

    def completed(host: Launch, marked: MarkedFunction) -> list[Launch]:
        inner = [
            one for one in launches if one.call_digest in host.details.inner and one.kernel == marked.kernel
        ]
        names = list(dict.fromkeys(mark.name for mark in marked.marks))
        if (
            len({tuple(map(one.settable.get, names)) for one in inner}) != 1
            or not set(names) <= inner[0].settable.keys()
        ):
            return []
        kernel, own = inner[0], triton_space(inner[0], compiler, gpu, {}, checked=True)
        sizes = {name: block_sizes(kernel, name, compiler) for name in names if name in kernel.constants}
        offered = {
            name: {kernel.settable[name], *(sizes.get(name) or own.values.get(name, ()))} for name in names
        }
        choices = {name: tuple(sorted(values)) for name, values in offered.items()}
        host = replace(host, constants={name: kernel.settable[name] for name in names}, choices=choices)
        space = host_space(host, compiler, {})
        return [] if space.frozen and space.values.keys() <= _settled(own) else [host]

    return tuple(
        new
        for launch in launches
        for new in (completed(launch, launch.details.marked) if launch.details.marked else [launch])
    )


def host_space(launch: Launch, compiler: Compiler, overrides: Mapping[str, tuple[Setting, ...]]) -> Space:
    """What `tuner.param` offers is all tried. A marked value must first pass a step on the CPU."""
    values: Values = {**launch.choices, **overrides}
    if not launch.details.marked:
        return Space(values, overridden=frozenset(values), vouched=frozenset(overrides))
    base, frozen = compiler.analyse(launch, [{}])[0], {}
    for name in (name for name in values if name not in (*overrides, *LAUNCH_OPTIONS)):
        at = values[name].index(launch.constants[name])
        neighbours = (*values[name][:at][-1:], *values[name][at + 1 :][:1])
        steps = [{**launch.constants, name: value} for value in neighbours]
        analyses = compiler.analyse(launch, steps)
        reasons = [host_mismatch(base, step) for step in analyses]
        if reasons and (all(reasons) or _left_short(base, analyses[0])):
            frozen[name] = f"with another value, the function {reasons[0]}"
    tuned = {name: choices for name, choices in values.items() if name not in frozen}
    return Space(tuned, frozen, frozenset(overrides), vouched=frozenset(overrides))


def host_mismatch(base: Analysis, other: Analysis) -> str | None:
    """As a verb phrase. A buffer that the function makes itself has no guard bytes to catch an overrun."""
    if not (base.workload and other.workload):
        return f"cannot be followed: {other.detail or base.detail}"
    if other.returned != base.returned:
        return "returns other shapes or numbers"
    if short := _left_short(base, other):
        return f"leaves part of `{short[0]}` unwritten"
    overrun = sorted(_overrun(other) - _overrun(base))
    return f"goes outside `{overrun[0]}`" if overrun else None


def _workloads(analysis: Analysis) -> list[Workload]:
    return list(filter(None, [analysis.workload, *(step.workload for step in analysis.further)]))


def _left_short(base: Analysis, other: Analysis) -> list[str]:
    """The buffers whose end is no longer written while the host does as before: a row had to fit."""
    return [
        name
        for old, new in zip(_workloads(base), _workloads(other), strict=False)
        if (old.grid, old.footprint.sizes) == (new.grid, new.footprint.sizes)
        for name, extent in new.footprint.writes.items()
        if extent.exact and (before := old.footprint.writes.get(name)) and before.exact
        if extent.end_byte < before.end_byte == old.footprint.sizes[name]
    ]


def _overrun(analysis: Analysis) -> set[str]:
    return {
        name
        for footprint in (workload.footprint for workload in _workloads(analysis))
        for name, extent in (*footprint.reads.items(), *footprint.writes.items())
        if extent.first_byte < 0 or extent.end_byte > footprint.sizes[name]
    }
