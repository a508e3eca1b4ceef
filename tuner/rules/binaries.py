"""Compiles a rule's configurations for the sizes at which they get other code than any that was measured.

Triton compiles a configuration anew for ragged sizes, often with no vector loads. That binary may need far
more registers than the one which was tuned. A forecast that knows the registers is much the better for it.
"""

from collections.abc import Mapping, Sequence

from collectors.compile.compiler import Compiler
from collectors.records.config import Config
from collectors.records.launch import Launch
from perfmodel.program import CompilerFacts
from tuner.rules.costs import BinaryKey, binary_key
from tuner.space.space import tiling_of

MAX_COMPILES = 48
"""The most binaries that are compiled for one rule's forecasts."""


def with_unseen_binaries(
    facts: Mapping[BinaryKey, CompilerFacts],
    compiler: Compiler,
    launches: Sequence[Launch],
    configs: Sequence[Config],
    deadline: float,
) -> dict[BinaryKey, CompilerFacts]:
    """Return `facts` with those of the other binaries that some configurations have at some launches."""
    all_facts = dict(facts)
    tried: set[BinaryKey] = set()
    for launch, keys in zip(launches, _binary_keys(compiler, launches, configs), strict=True):
        unseen = [key for key in keys if key not in facts and key not in tried][: MAX_COMPILES - len(tried)]
        if not unseen:
            continue
        tried.update(unseen)
        builds = compiler.build_until(launch, [dict(config) for config, _ in unseen], deadline)
        for config, vector_widths in unseen:
            if config not in builds:
                compiler.abandon(launch, [config])
            elif built_facts := builds[config].facts:
                all_facts[config, vector_widths] = built_facts
    return all_facts


def _binary_keys(
    compiler: Compiler, launches: Sequence[Launch], configs: Sequence[Config]
) -> list[list[BinaryKey]]:
    """Return, for each launch, the binary of each configuration whose IR can be followed there."""
    analyses = iter(
        compiler.analyse_each([(launch, tiling_of(config)) for launch in launches for config in configs])
    )
    keys = []
    for _ in launches:
        workloads = [(config, next(analyses).workload) for config in configs]
        keys.append([binary_key(config, workload) for config, workload in workloads if workload])
    return keys
