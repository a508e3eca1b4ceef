"""Checks and times one rewrite of a kernel on the GPU, beside the original, for `tuner optimize`.

The rewrite comes as variants: files with the same code and different configurations. A case is the arguments
of one call, and a reference is the original's results on a case.

1. Every variant is compared with the original on the script's first case.
2. The right ones and the original are captured as CUDA graphs, and are timed in turns.
3. The fastest is checked thoroughly: many times over for races, on inputs chosen to expose faults, and on
   the other cases. If it fails, the second fastest gets the same check.
"""

import secrets
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from collectors.blame import foreign_code
from collectors.capture.extracted_call import LaunchingFunction, load_function
from collectors.errors import Uncheckable
from collectors.measure import timing
from collectors.measure.runner import RACE_CHECKS, ROUND
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict, describe
from collectors.records.outcomes import Status
from collectors.runtime.failures import CandidateFailed, failing_as
from tuner.rewrite.checks.reference import Original, Reference, launch_normally

TIMING_ROUNDS = 5
FINALISTS = 2
NOISE_RUNS = 2
"""The further runs of the original from which its own variation is learnt."""
OVERFLOW_SCALE = 30.0
"""The factor for the inputs with which a rewrite is tested for overflow."""
_SEED_BITS = 62


@dataclass(frozen=True)
class _TimedVariant:
    """A variant that was right on the first case, with its time there."""

    index: int
    function: LaunchingFunction
    graph: torch.cuda.CUDAGraph
    time_us: float


def check_on_gpu(
    original_path: str,
    variant_paths: Sequence[str],
    extraction: Extraction,
    roundings: tuple[str, ...],
    further_cases: Sequence[CallArguments],
) -> RewriteVerdict:
    """Return the verdict on the fastest variant that is right. Raises Uncheckable if the original fails."""
    torch.manual_seed(secrets.randbits(_SEED_BITS))  # A rewrite must not be able to foresee its inputs.
    original = load_original(original_path, extraction, roundings)
    reference = Reference(original, extraction.cases[0])
    if refusal := reference.choose_draw():
        raise Uncheckable(f"no rewrite of {extraction.kernel} can be checked, because {refusal}.")
    try:
        with failing_as(Status.CRASH):
            functions = [load_function(path, extraction) for path in variant_paths]
            return _judge_variants(original, reference, functions, [*extraction.cases[1:], *further_cases])
    except CandidateFailed as failure:
        return RewriteVerdict(status=failure.status, detail=str(failure))


def load_original(path: str, extraction: Extraction, roundings: tuple[str, ...]) -> Original:
    """Load the original module, to be run on the GPU."""
    return Original(
        extraction=extraction,
        function=load_function(path, extraction),
        roundings=roundings,
        make_handler=lambda _: launch_normally,
        noise_runs=NOISE_RUNS,
    )


def _judge_variants(
    original: Original,
    reference: Reference,
    functions: Sequence[LaunchingFunction],
    other_cases: Sequence[CallArguments],
) -> RewriteVerdict:
    faults = [reference.fault(function) for function in functions]
    right_indices = [index for index, fault in enumerate(faults) if not fault]
    if not right_indices:
        return _wrong(f"{faults[0]}, with {describe(reference.case)}")

    original_graph = graph_of(original.function, reference)
    graphs = [graph_of(functions[index], reference) for index in right_indices]
    original_us, *times_us = median_times_us([original_graph, *graphs], reference)
    variants = [
        _TimedVariant(index=index, function=functions[index], graph=graph, time_us=time_us)
        for index, graph, time_us in zip(right_indices, graphs, times_us, strict=True)
    ]
    variants.sort(key=lambda variant: variant.time_us)
    for variant in variants[:FINALISTS]:
        verdict = _check_thoroughly(variant, original, reference, other_cases)
        if verdict.status == Status.OK:
            return replace(verdict, variant=variant.index, time_us=variant.time_us, original_us=original_us)
    return verdict


def graph_of(function: LaunchingFunction, reference: Reference) -> torch.cuda.CUDAGraph:
    """Capture one call. A graph leaves out the host's time, and cannot hide work on another stream."""
    graph = torch.cuda.CUDAGraph()
    with foreign_code, torch.cuda.graph(graph):
        function(*reference.arguments)
    return graph


def median_times_us(graphs: Sequence[torch.cuda.CUDAGraph], reference: Reference) -> list[float]:
    """Time the graphs in turns, with cold caches, and return each one's median over the rounds."""
    # The order of the script's integers decides what the caches hold, so they are not shuffled here.
    reference.learn(replace(reference.draw, shuffled=False))
    restore = reference.copies.restore_updated
    rough_times_us = [timing.cold_times_us(graph.replay, restore, 2)[-1] for graph in graphs]
    samples_us: list[list[float]] = [[] for _ in graphs]
    for _ in range(TIMING_ROUNDS):
        for graph, rough_us, graph_samples_us in zip(graphs, rough_times_us, samples_us, strict=True):
            measurement = timing.measure(graph.replay, restore, "cold", ROUND, rough_us)
            graph_samples_us.append(measurement.time_us or rough_us)
    return [statistics.median(graph_samples_us) for graph_samples_us in samples_us]


def _check_thoroughly(
    variant: _TimedVariant, original: Original, reference: Reference, other_cases: Sequence[CallArguments]
) -> RewriteVerdict:
    fault = (
        _graph_fault(variant.graph, reference)
        or reference.fault(variant.function)
        or reference.fault_on_telling_inputs(variant.function)
        or reference.overflow_fault(variant.function, OVERFLOW_SCALE)
    )
    if fault:
        return _wrong(fault)
    checked_cases = 1
    for case in other_cases:
        other_reference = Reference(original, case)
        refusal = other_reference.choose_draw()
        if refusal or not other_reference.copies.stays_inside:  # The original does not work at this shape.
            continue
        # A second call shows any state that the rewrite keeps.
        if fault := other_reference.fault(variant.function) or other_reference.fault(variant.function):
            return _wrong(f"{fault}, with {describe(case)}")
        checked_cases += 1
    return RewriteVerdict(cases=checked_cases)


def _graph_fault(graph: torch.cuda.CUDAGraph, reference: Reference) -> str | None:
    """Replay the very graph that was timed, on values that it has not seen, with warm and cold caches."""
    reference.learn(reference.draw)
    for run in range(RACE_CHECKS):
        reference.copies.reset()
        if run % 2:
            timing.flush_l2()
        graph.replay()
        if fault := reference.copies.fault():
            return f"{fault} when it is repeated on new values"
    return None


def _wrong(detail: str) -> RewriteVerdict:
    return RewriteVerdict(status=Status.WRONG_RESULT, detail=detail)
