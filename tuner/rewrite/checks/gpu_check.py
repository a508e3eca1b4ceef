"""Checks and times the configurations of one rewrite on the GPU, beside the original."""

import secrets
import statistics
from collections.abc import Sequence
from dataclasses import replace

import torch

from collectors.blame import foreign_code
from collectors.capture.extracted_call import load_function
from collectors.errors import Uncheckable
from collectors.measure import timing
from collectors.measure.runner import RACE_CHECKS, ROUND
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict, describe
from collectors.records.outcomes import Status
from collectors.runtime.failures import CandidateFailed, failing_as
from tuner.rewrite.checks.reference import Function, Original, Reference

ROUNDS, FINALISTS = 5, 2
OVERFLOW_SCALE = 30.0


def check_on_gpu(
    original_path: str,
    paths: Sequence[str],
    extraction: Extraction,
    roundings: tuple[str, ...],
    others: Sequence[CallArguments],
) -> RewriteVerdict:
    """All are checked and timed on the first case. The fastest must then pass on the others too."""
    torch.manual_seed(secrets.randbits(62))
    function = load_function(original_path, extraction)
    original = Original(extraction, function, roundings, lambda _: lambda _, proceed: proceed(), 2)
    timed = Reference(original, extraction.cases[0])
    if refusal := timed.choose_draw():
        raise Uncheckable(f"no rewrite of {extraction.kernel} can be checked, because {refusal}.")
    try:
        with failing_as(Status.CRASH):
            functions = [load_function(path, extraction) for path in paths]
            faults = [timed.fault(function) for function in functions]
            right = [at for at, fault in enumerate(faults) if not fault]
            if not right:
                return RewriteVerdict(Status.WRONG_RESULT, f"{faults[0]}, with {describe(timed.case)}")
            graphs = [_graph(timed, own) for own in (function, *(functions[at] for at in right))]
            original_us, *times_us = _times_us(timed, graphs)
            for time_us, at, graph in sorted(zip(times_us, right, graphs[1:], strict=True))[:FINALISTS]:
                verdict = _thorough(original, timed, functions[at], graph, [*extraction.cases[1:], *others])
                if verdict.status == Status.OK:
                    return replace(verdict, variant=at, time_us=time_us, original_us=original_us)
            return verdict
    except CandidateFailed as failure:
        return RewriteVerdict(failure.status, str(failure))


def _graph(reference: Reference, function: Function) -> torch.cuda.CUDAGraph:
    """A graph leaves out the host's time, and cannot hold work that another stream does unawaited."""
    with foreign_code, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function(*reference.arguments)
    return graph


def _times_us(reference: Reference, graphs: Sequence[torch.cuda.CUDAGraph]) -> list[float]:
    """With the script's integers where it had them, since their order decides what the caches hold."""
    reference.learn(replace(reference.draw, shuffled=False))
    restore, rounds = reference.sandbox.restore_updated, list[list[float]]()
    roughs_us = [timing.cold_times_us(graph.replay, restore, 2)[1] for graph in graphs]
    for _ in range(ROUNDS):
        pairs = zip(graphs, roughs_us, strict=True)
        rounds.append(
            [timing.measure(own.replay, restore, "cold", ROUND, us).time_us or us for own, us in pairs]
        )
    return list(map(statistics.median, zip(*rounds, strict=True)))


def _thorough(
    original: Original,
    timed: Reference,
    function: Function,
    graph: torch.cuda.CUDAGraph,
    cases: Sequence[CallArguments],
) -> RewriteVerdict:
    """What was timed is the graph, so the graph must be right, on values that it has not seen."""
    timed.learn(timed.draw)
    for run in range(RACE_CHECKS):
        timed.sandbox.reset()
        if run % 2:
            timing.flush_l2()
        graph.replay()
        if fault := timed.sandbox.fault():
            return RewriteVerdict(Status.WRONG_RESULT, f"{fault} when it is repeated on new values")
    if (
        fault := timed.fault(function)
        or timed.fault_on_telling_inputs(function)
        or timed.overflow(function, OVERFLOW_SCALE)
    ):
        return RewriteVerdict(Status.WRONG_RESULT, fault)
    checked = 1
    for reference in (Reference(original, case) for case in cases):
        if not reference.choose_draw() and reference.sandbox.stays_inside:
            if fault := reference.fault(function) or reference.fault(function):
                return RewriteVerdict(Status.WRONG_RESULT, f"{fault}, with {describe(reference.case)}")
            checked += 1
    return RewriteVerdict(cases=checked)
