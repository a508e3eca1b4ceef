"""Takes the place of `kernel_tuner.tune_kernel`: its arguments describe one launch and its space."""

import inspect
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from collectors.backends.cuda.call import announce, passing_over_uncovered
from collectors.backends.cuda.script_check import ScriptCheck
from collectors.backends.cuda.source import (
    IN_SCRIPT,
    SourceKernel,
    Variant,
    first_allowed,
    plain_name,
    substituted,
    three_axes,
    with_macros,
)
from collectors.errors import NotCovered
from collectors.io.expressions import parse_expression
from collectors.records.config import BLOCK_SIZES, Config

_LANGUAGES = ("cuda", "cupy", "nvcuda", "pycuda", "hip")
_DEFAULT_BLOCK = (256, 1, 1)
_DEFAULT_ATOL = 1e-6

Call = Mapping[str, Any]


def hook_kernel_tuner(library: Any) -> None:
    signature = inspect.signature(library.tune_kernel)

    def tune_kernel(*args: Any, **kwargs: Any) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Nothing is timed here, so the one result has no time."""
        call = signature.bind(*args, **kwargs).arguments
        result: dict[str, Any] = {"time": math.nan}
        script = sys._getframe(1).f_code.co_filename
        with passing_over_uncovered():
            kernel = _source_kernel(call, library.util, script)
            result = {**kernel.constants, **result}
            announce(kernel, call["arguments"], call.get("cmem_args") or {})
        return [result], {"best_config": result}

    library.tune_kernel = library.interface.tune_kernel = tune_kernel


def _source_kernel(call: Call, util: Any, script: str) -> SourceKernel:
    """`util` is Kernel Tuner's own module, which knows all the forms that sizes and restrictions take."""
    name, source = plain_name(call["kernel_name"]), call["kernel_source"]
    if isinstance(source, list) and len(source) == 1:
        source = source[0]
    if call.get("texmem_args") or isinstance(source, list):
        raise NotCovered(f"{name} uses textures or several source files, which are not covered.")
    path = Path(source).resolve() if not callable(source) and util.looks_like_a_filename(source) else None
    text = path.read_text() if path else source
    choices = {name: tuple(map(_plain, values)) for name, values in call["tune_params"].items()}
    given = call.get("restrictions") or []
    rules = given if isinstance(given, list | tuple) else [given]

    def allows(config: Config) -> bool:
        return all(_holds(rule, dict(config), util) for rule in rules)

    own = first_allowed(choices, allows, name)
    variant = partial(_variant, call, util, text, (path or Path(script)).parent)
    if str(call.get("lang") or "cuda").lower() not in _LANGUAGES or "__global__" not in variant(own).source:
        raise NotCovered(
            f"{name} is no CUDA or HIP kernel. Other languages and host functions are not covered."
        )
    readable = (
        rule
        for rule in rules
        if isinstance(rule, str) and (found := parse_expression(rule, {})) and found.names <= choices.keys()
    )
    file = str(path or script + IN_SCRIPT)
    kernel = SourceKernel(name, file, own, variant, choices, tuple(readable), allows)
    check = _script_check(call)
    return replace(kernel, fault_of=check.fault, verifies=bool(check.verify)) if check else kernel


def _script_check(call: Call) -> ScriptCheck | None:
    answer = call.get("answer")
    verify = call.get("verify")
    if answer is None and verify is None:
        return None
    if not verify and len(answer or ()) != len(call["arguments"]):
        raise NotCovered("`answer` must have an entry for each argument. Give None for those not to check.")
    return ScriptCheck(call["arguments"], answer, call.get("atol", _DEFAULT_ATOL), verify)


def _holds(rule: Any, config: Config, util: Any) -> bool:
    """A function takes some parameters by name, or all of them as one dictionary."""
    if not inspect.isfunction(rule):
        return bool(util.check_restrictions([rule], config, False))
    names = inspect.signature(rule).parameters
    return bool(rule(*map(config.get, names)) if names.keys() <= config.keys() else rule(config))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _variant(call: Call, util: Any, text: Any, folder: Path, config: Config) -> Variant:
    values: dict[str, Any] = dict(config)
    names = [*(call.get("block_size_names") or ())]
    names += BLOCK_SIZES[len(names) :]
    block = three_axes(values.get(name, size) for name, size in zip(names, _DEFAULT_BLOCK, strict=True))
    divisors = [call.get(f"grid_div_{axis}") for axis in "xyz"]
    grid = three_axes(
        util.get_grid_dimensions(util.get_problem_size(call["problem_size"], values), values, divisors, names)
    )
    sides = {f"grid_size_{axis}": size for axis, size in zip("xyz", grid, strict=True)} | dict(
        zip(names, block, strict=True)
    )
    macros = {
        name: value(values)
        if callable(value)
        else substituted(str(value), values)
        if call.get("defines")
        else value
        for name, value in (call.get("defines") or {**sides, **values, "kernel_tuner": 1}).items()
    }
    source = text(values) if callable(text) else text
    for name in [name for name in macros if "loop_unroll_factor" in name]:  # A pragma may not expand a macro.
        factor = str(macros[name])
        source = re.sub(rf"#pragma\s+unroll\s+{name}\b", f"#pragma unroll {factor}" * (factor != "0"), source)
    used = {
        name: value for name, value in macros.items() if name in source or not name.startswith("grid_size_")
    }
    options = (*(call.get("compiler_options") or ()), f"-I{folder}")
    shared_bytes = int(util.get_smem_args(call.get("smem_args") or {}, values).get("size", 0))
    return Variant(
        with_macros(source, used),
        substituted(call["kernel_name"], values),
        options,
        grid,
        block,
        shared_bytes,
    )
