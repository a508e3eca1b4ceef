"""Finds a family's relations, and drops those that hold only by coincidence among the shapes that were seen.

A few shapes fit many formulas. A false one does no harm to results, but keeps the rule from most calls. So
the call is rebuilt on the CPU with a relation broken, and the kernel shows whether it needs that relation:

- A kernel gets only a pointer to a contiguous tensor. If no argument tells it the tensor's dimensions, and
  the grid does not read them, then the count of elements takes their place.
- A size that a formula ties to others is made an axis if the kernel still works on whole buffers when that
  size alone is halved or doubled.
"""

from collections.abc import Collection, Sequence

from collectors.compile.compiler import Compiler
from collectors.records.launch import Launch
from collectors.records.sizes import Sizes, dimensions_of_tensors, with_element_counts
from perfmodel.workload import Footprint, Workload
from tuner.rules.relations import Relations, find_relations

CONVINCING_SHAPES = 6
"""A formula that fits this many shapes is believed without a test."""
MAX_FREED_AXES = 4
"""No more sizes are made axes once there are this many."""


def tested_relations(launch: Launch, shapes: Sequence[Sizes], compiler: Compiler) -> Relations:
    """Return the relations among the sizes of some calls of a family. `launch` is any of the family's."""
    shapes = _with_hidden_dimensions_merged(launch, shapes, compiler)
    relations = find_relations(shapes)
    if len(shapes) >= CONVINCING_SHAPES:
        return relations
    for name in relations.computed:
        if len(relations.axes) >= MAX_FREED_AXES:
            break
        freed = find_relations(shapes, independent=(*relations.axes, name))
        largest = max(shapes, key=lambda sizes: sizes[name])
        if _varies_alone(name, freed, largest, launch, compiler):
            relations = freed
    return relations


# Dimensions that the kernel cannot see.


def _with_hidden_dimensions_merged(
    launch: Launch, shapes: Sequence[Sizes], compiler: Compiler
) -> Sequence[Sizes]:
    """Return the shapes with a count of elements in place of the dimensions that the kernel cannot see."""
    tensors = _tensors_with_hidden_dimensions(shapes)
    if not tensors or launch.derived:  # A heuristic may test a dimension in a way that no sample shows.
        return shapes
    merged = [_merged(sizes, tensors) for sizes in shapes]
    if len(find_relations(merged).axes) > len(find_relations(shapes).axes):
        return shapes
    largest = max(shapes, key=lambda sizes: sum(sizes.values()))
    return merged if _ignores_dimensions(tensors, largest, launch, compiler) else shapes


def _tensors_with_hidden_dimensions(shapes: Sequence[Sizes]) -> list[str]:
    """Return the contiguous tensors of several dimensions of which one varies, and is told to no kernel."""
    names = [name for name in shapes[0] if all(name in sizes for sizes in shapes)]
    columns = {name: tuple(sizes[name] for sizes in shapes) for name in names}
    told_columns = {column for name, column in columns.items() if ".shape[" not in name}

    def is_hidden(dimension: str) -> bool:
        return len(set(columns[dimension])) > 1 and columns[dimension] not in told_columns

    tensors = []
    for tensor, dimensions in dimensions_of_tensors(names).items():
        is_contiguous = f"{tensor}.stride(0)" not in columns
        if is_contiguous and len(dimensions) > 1 and any(map(is_hidden, dimensions)):
            tensors.append(tensor)
    return tensors


def _merged(sizes: Sizes, tensors: Collection[str]) -> dict[str, int]:
    """Return a call's sizes with each of some tensors' dimensions replaced by its count of elements."""
    merged = dict(sizes)
    counts = with_element_counts(sizes)
    dimensions = dimensions_of_tensors(sizes)
    for tensor in tensors:
        merged[f"{tensor}.numel()"] = counts[f"{tensor}.numel()"]
        for name in dimensions[tensor]:
            del merged[name]
    return merged


def _ignores_dimensions(tensors: Collection[str], sizes: Sizes, launch: Launch, compiler: Compiler) -> bool:
    """Return whether a call stays the same when all elements of some tensors move into any one dimension."""
    counts = with_element_counts(sizes)
    dimensions = dimensions_of_tensors(sizes)
    calls = [sizes]
    for position in range(max(len(dimensions[tensor]) for tensor in tensors)):
        reshaped = dict(sizes)
        for tensor in tensors:
            names = dimensions[tensor]
            reshaped |= dict.fromkeys(names, 1)
            reshaped[names[position % len(names)]] = counts[f"{tensor}.numel()"]
        calls.append(reshaped)
    original, *others = _workloads(calls, launch, compiler)
    return original is not None and all(other == original for other in others)


# Sizes that only seem to follow others.


def _varies_alone(name: str, relations: Relations, sizes: Sizes, launch: Launch, compiler: Compiler) -> bool:
    """Return whether halving and doubling one axis resizes buffers, and the kernel follows them exactly."""
    axes = relations.on_axes(sizes)
    if axes[name] < 2:
        return False
    values = (axes[name], axes[name] // 2, axes[name] * 2)
    calls = [relations.complete({**axes, name: value}) for value in values]
    original, *others = _workloads(calls, launch, compiler)
    if not original:
        return False
    return all(other and _follows_buffers(original.footprint, other.footprint) for other in others)


def _follows_buffers(old: Footprint, new: Footprint) -> bool:
    """Return whether some buffers changed size, and those and all that were covered are covered by both."""
    resized = {name for name, size_bytes in old.sizes.items() if new.sizes.get(name) != size_bytes}
    return bool(resized) and resized <= covered_buffers(old) <= covered_buffers(new)


def covered_buffers(footprint: Footprint) -> set[str]:
    """Return the buffers that a launch is known to read or write up to their last byte."""
    extents = (*footprint.reads.items(), *footprint.writes.items())
    return {name for name, extent in extents if extent.exact and extent.end_byte == footprint.sizes[name]}


def _workloads(calls: Sequence[Sizes], launch: Launch, compiler: Compiler) -> list[Workload | None]:
    """Analyse the script's own configuration at the sizes of each call."""
    analyses = compiler.analyse_each([(launch.at(sizes), {}) for sizes in calls])
    return [analysis.workload for analysis in analyses]
