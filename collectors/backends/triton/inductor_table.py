"""Finds where one of Inductor's kernels goes in `torch._inductor.config.autotune_lookup_table`.

Inductor reads that table when it builds a kernel's autotuner, and an entry replaces the kernel's list of
configurations. The key is a hash of the kernel's source and of its sizes rounded up to powers of two.
"""

import re
import sys
from pathlib import Path

from collectors.backends.triton.inductor import InductorAutotuner
from collectors.records.call_outline import InductorEntry
from collectors.runtime.triton_api import JITFunction

_KINDS_FOR_ANY_SIZE = ("POINTWISE", "REDUCTION", "PERSISTENT_REDUCTION", "TEMPLATE")
"""The kinds of kernel that are right at any size with any blocks up to Inductor's limits."""


def table_entry(kernel: JITFunction) -> InductorEntry:
    """Describe the entry for a kernel that `Generated` has restated."""
    autotuner = kernel.inductor_autotuner
    heuristics_module = sys.modules[type(autotuner).__module__]
    make_key = getattr(heuristics_module, "generate_lookup_hash_from_source_code", None)
    if not make_key:
        return InductorEntry(obstacle="the release of torch that it was tuned with has no lookup table")
    [config, *_] = autotuner.configs or [result.config for result in autotuner.compile_results]
    has_fixed_sizes = _has_fixed_sizes(autotuner)
    limits = heuristics_module.TRITON_MAX_BLOCK
    return InductorEntry(
        key=make_key(str(autotuner.size_hints), autotuner.fn.src),
        block_limits={name: limits.get(name.partition("BLOCK")[0], 0) for name in config.kwargs},
        has_fixed_sizes=has_fixed_sizes,
        obstacle=_obstacle(kernel, list(config.kwargs), has_fixed_sizes),
    )


def _has_fixed_sizes(autotuner: InductorAutotuner) -> bool:
    """Return whether a kernel's source overwrites each of its integer arguments with a number."""
    integers = [name for name, kind in autotuner.triton_meta["signature"].items() if kind in ("i32", "i64")]
    return all(re.search(rf"^\s+{name} = \d+$", autotuner.fn.src, re.MULTILINE) for name in integers)


def _obstacle(kernel: JITFunction, config_names: list[str], has_fixed_sizes: bool) -> str:
    """Say why Inductor would ignore an entry for a kernel, or would be wrong to use one, if so."""
    autotuner = kernel.inductor_autotuner
    if autotuner.custom_kernel or "_fused_" not in autotuner.fn.src:
        return "Inductor looks up only the kernels that it has generated and named as fused"
    for name in config_names:
        if "BLOCK" not in name:
            return f"Inductor's table cannot hold its {name}"
    if not (has_fixed_sizes or autotuner.heuristic_type.name in _KINDS_FOR_ANY_SIZE):
        return "its sizes may vary, and Inductor has written it for its own block sizes"
    if not _reaches_compile_workers(kernel):
        return "Inductor does not pass its entry to the processes that compile it"
    return ""


def _reaches_compile_workers(kernel: JITFunction) -> bool:
    """Return whether Inductor gets the same key from a kernel's file, by which it picks a worker's entry.

    It takes the file's first jitted function for the kernel, and the size hints as the file spells them.
    """
    source = Path(kernel.fn.__code__.co_filename).read_text()
    size_hints = kernel.inductor_autotuner.size_hints
    return source.count("@triton.jit\n") == 1 and (size_hints is None or f"size_hints={size_hints}" in source)
