"""The `configs` format of `tuner export`: a Python module with a list of configurations for each kernel.

The lists hold the winners, which are the best configurations for the calls that were tuned. Each kernel's
backend writes the entries. For a Triton kernel they are `triton.Config` objects, ready for an autotuner. An
entry that is right only for some calls gets a hook, which raises an error for any other call. That error
makes the autotuner pass over the entry.
"""

import json
from collections.abc import Callable, Sequence

from collectors.source.code_lines import indented
from tuner.backends.backend import DefineHook
from tuner.backends.registry import BACKENDS
from tuner.winners.tuned import Tuned

_PLAIN_HEADER = "import triton"
_HEADER_FOR_HOOKS = '''import torch
import triton


class Unchecked(triton.OutOfResources):
    """An autotuner passes over a configuration that raises this."""

    def __init__(self):
        pass

    def __str__(self):
        return "tuner did not check this configuration for this call. Add the sizes that vary to `key`."'''


def as_configs(tuned: Tuned, warn: Callable[[str], None]) -> str:
    """Return Python source that defines `CONFIGS`, a dictionary from each kernel's name to its list."""
    hooks: list[str] = []

    def define_hook(accepting_lines: Sequence[str]) -> str:
        name = f"_check_{len(hooks)}"
        body = indented([*accepting_lines, "raise Unchecked"])
        hooks.append("\n".join([f"def {name}(args):", *body]))
        return name

    dictionary_lines = ["CONFIGS = {"]
    for kernel in dict.fromkeys(winner.kernel for winner in tuned.winners):
        dictionary_lines.append(f"    {json.dumps(kernel)}: [")
        dictionary_lines += [f"        {entry}," for entry in _entries(tuned, kernel, define_hook, warn)]
        dictionary_lines.append("    ],")
    dictionary_lines.append("}")
    header = _HEADER_FOR_HOOKS if hooks else _PLAIN_HEADER
    return "\n\n\n".join([header, *hooks, "\n".join(dictionary_lines)]) + "\n"


def _entries(tuned: Tuned, kernel: str, define_hook: DefineHook, warn: Callable[[str], None]) -> list[str]:
    """Return the code of the distinct entries for the kernels and functions with one name."""
    results = tuned.where(lambda result: result.kernel == kernel)
    entries = []
    for backend_name, backend in BACKENDS.items():
        entries += backend.config_entries(results.of_backend(backend_name), define_hook, warn)
    return list(dict.fromkeys(entries))
