"""Works out which host functions are tuned whole, and the values to try for each.

A host function is a Python function that launches kernels. It offers choices through `tuner.param`, or else
we mark it. That is needed when it computes a buffer's size or a grid from a block size, so that the block
cannot change at the launch alone. A mark is a place in its source where a tuned value is to be used.

1. After the script's first capture, `marks_for` chooses the functions to mark.
2. The script is captured again with the marks, and `with_marked_choices` gives those calls their values.
3. `host_space` drops ("freezes") each value that the function cannot follow.
"""

from collections.abc import Sequence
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
from tuner.backends.host.mismatch import host_mismatch, unfinished_buffers
from tuner.backends.triton.probes import stepped, tile_shapes
from tuner.backends.triton.space import triton_space, value_range
from tuner.space.space import Space, Values

LAUNCH_OPTIONS = ("num_warps", "num_stages")


def marks_for(launches: Sequence[Launch], compiler: Compiler, gpu: GpuSpec) -> tuple[MarkedFunction, ...]:
    """Return the functions to mark. Each is marked for one of its kernels, by that kernel's first launch."""
    first_launches = {(launch.details.caller, launch.kernel): launch for launch in reversed(launches)}
    marked_by_place: dict[tuple[str, str], MarkedFunction] = {}
    for launch in first_launches.values():
        if not isinstance(launch.details, TritonDetails) or launch.details.in_host or launch.serving_obstacle:
            continue
        caller = launch.details.caller
        source = HostSource.of(launch)
        if caller and source and (marks := _marks(launch, source, compiler, gpu)):
            marked_by_place[caller.file, caller.function] = MarkedFunction(
                file_name=Path(caller.file).name,
                tree_digest=source.tree_digest,
                function=caller.function,
                kernel=launch.kernel,
                marks=marks,
            )
    return tuple(marked_by_place.values())


def _marks(launch: Launch, source: HostSource, compiler: Compiler, gpu: GpuSpec) -> tuple[Mark, ...]:
    """Return a function's marks for one launch, or none if marking it would free no block size."""
    passed_names = _integers_from_host(launch)
    divisor_marks = {}  # For the constants that the function divides by, and that it chooses itself.
    for name in passed_names:
        if source.divides_by(name) and (mark := source.host_mark(name)):
            divisor_marks[name] = mark
    if not (divisor_marks and _can_be_checked(launch, source)):
        return ()

    kernel_space = triton_space(launch, compiler, gpu, overrides={}, checked=True)
    proven_names = _proven_names(kernel_space)
    if not any(name not in proven_names and block_sizes(launch, name, compiler) for name in divisor_marks):
        return ()
    marks = [mark for name, mark in divisor_marks.items() if block_sizes(launch, name, compiler)]

    # What the kernel can vary with no help from its host is tuned along with the function.
    grid_names = {term.constant for term in launch.details.grid_terms}
    independent_names = proven_names - grid_names - divisor_marks.keys()
    launch_names = [name for name in passed_names if name in independent_names]
    if not launch.listed:  # An autotuner's list would set the options itself.
        tuned_options = [name for name in LAUNCH_OPTIONS if name in kernel_space.values]
        launch_names += [name for name in tuned_options if name not in _set_by_heuristics(launch)]
    marks += [
        source.launch_mark(name) for name in launch_names if name not in kernel_space.ineffective_options
    ]
    return tuple(marks)


def _integers_from_host(launch: Launch) -> list[str]:
    """Return the integer constants above 1 that come from the host, not from heuristics or an autotuner."""
    set_elsewhere = _set_by_heuristics(launch)
    if launch.listed:
        set_elsewhere.update(launch.listed[0])
    integers = [name for name, value in launch.constants.items() if type(value) is int and value > 1]
    return [name for name in integers if name not in set_elsewhere]


def _set_by_heuristics(launch: Launch) -> set[str]:
    """Return the constants and options that heuristics set, whatever the host passes."""
    return {*launch.derived, *(launch.outline.computed if launch.outline else ())}


def _can_be_checked(launch: Launch, source: HostSource) -> bool:
    """Return whether all of a function's effects show in its result or in its tensor arguments."""
    takes_tensors = bool(launch.details.caller and launch.details.caller.takes_tensors)
    return (source.returns_a_value() or takes_tensors) and source.keeps_values_to_itself()


def _proven_names(space: Space) -> set[str]:
    """Return the parameters that a space tunes, and that were shown to be safe in both directions."""
    return space.values.keys() - {name for name, _ in space.unproven}


def block_sizes(launch: Launch, name: str, compiler: Compiler) -> list[int]:
    """Return the values to try for a kernel's constant, or none if the constant sizes no tile."""
    value = int(launch.constants[name])
    tilings = [{}, {name: stepped(value, "below")}, {name: stepped(value, "above")}]
    base, halved, doubled = (analysis.workload for analysis in compiler.analyse(launch, tilings))
    other = halved or doubled
    if not (base and other) or tile_shapes(other) == tile_shapes(base):
        return []
    return value_range(base, other, value)


def with_marked_choices(launches: Sequence[Launch], compiler: Compiler, gpu: GpuSpec) -> tuple[Launch, ...]:
    """Return the launches, with each call of a marked function given its values, or else left out."""
    completed = []
    for launch in launches:
        marked = launch.details.marked
        if not marked:
            completed.append(launch)
            continue
        inner_launches = [inner for inner in launches if inner.call_digest in launch.details.inner]
        kernel_launches = [inner for inner in inner_launches if inner.kernel == marked.kernel]
        if host := _with_choices(launch, marked, kernel_launches, compiler, gpu):
            completed.append(host)
    return tuple(completed)


def _with_choices(
    host: Launch, marked: MarkedFunction, kernel_launches: Sequence[Launch], compiler: Compiler, gpu: GpuSpec
) -> Launch | None:
    """Give a marked function's call the values of its kernel's launches.

    Return None if there were no such launches, if they disagree, or if the call could vary no more than the
    kernel can by itself.
    """
    names = list(dict.fromkeys(mark.name for mark in marked.marks))
    distinct_settings = {tuple(map(launch.settable.get, names)) for launch in kernel_launches}
    if len(distinct_settings) != 1:
        return None
    kernel = kernel_launches[0]
    if not all(name in kernel.settable for name in names):
        return None

    kernel_space = triton_space(kernel, compiler, gpu, overrides={}, checked=True)
    script_values = {name: kernel.settable[name] for name in names}
    choices = {}
    for name, script_value in script_values.items():
        sizes = block_sizes(kernel, name, compiler) if name in kernel.constants else []
        offered = sizes or kernel_space.values.get(name, ())
        choices[name] = tuple(sorted({script_value, *offered}))
    host = replace(host, constants=script_values, choices=choices)

    space = host_space(host, compiler, overrides={})
    adds_nothing = space.values.keys() <= _proven_names(kernel_space)
    return None if space.frozen and adds_nothing else host


def host_space(launch: Launch, compiler: Compiler, overrides: Values) -> Space:
    """Return the configurations that may be tried. `overrides` are the values that the user asks for.

    All that `tuner.param` offers is tried. A marked value must first pass a step on the CPU.
    """
    values: Values = {**launch.choices, **overrides}
    if not launch.details.marked:
        return Space(values=values, overridden=frozenset(values), vouched=frozenset(overrides))
    base = compiler.analyse(launch, [{}])[0]
    frozen = {}
    for name, choices in values.items():
        if name in overrides or name in LAUNCH_OPTIONS:
            continue
        if problem := _problem_with_neighbours(launch, name, choices, base, compiler):
            frozen[name] = f"with another value, the function {problem}"
    return Space(
        values={name: choices for name, choices in values.items() if name not in frozen},
        frozen=frozen,
        overridden=frozenset(overrides),
        vouched=frozenset(overrides),
    )


def _problem_with_neighbours(
    launch: Launch, name: str, choices: Sequence[Setting], base: Analysis, compiler: Compiler
) -> str | None:
    """Try the choices on either side of the script's value, and say why the value must stay, if it must.

    It must if both go wrong, or if the first leaves the end of a buffer unwritten.
    """
    script_index = choices.index(launch.constants[name])
    neighbours = [
        choices[index] for index in (script_index - 1, script_index + 1) if 0 <= index < len(choices)
    ]
    analyses = compiler.analyse(launch, [{**launch.constants, name: value} for value in neighbours])
    problems = [host_mismatch(base, analysis) for analysis in analyses]
    if problems and (all(problems) or unfinished_buffers(base, analyses[0])):
        return problems[0]
    return None
