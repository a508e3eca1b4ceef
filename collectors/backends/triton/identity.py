"""Identifies a call of a Triton kernel: its key, its family of sizes, and its outline for exported code."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from collectors.backends.triton.call_sizes import grid_inputs, integer_constants, run_time_arguments, sizes_of
from collectors.backends.triton.inductor import is_generated
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.listed_configs import first_config
from collectors.io.digests import value_digest
from collectors.records.call_key import CallKey
from collectors.records.call_outline import CallOutline
from collectors.records.passed_constants import PassedConstants
from collectors.records.served import CallIdentity
from collectors.records.sizes import rule_inputs
from collectors.runtime import triton_api
from collectors.runtime.arguments import plain
from collectors.runtime.outlines import outline_of
from collectors.runtime.traits import family_digest, jit_source_digest, key_from_arguments
from collectors.runtime.triton_api import Autotuner, KernelInterface

if TYPE_CHECKING:
    from collectors.backends.triton.call import TritonCall


def key_of(call: "TritonCall") -> CallKey:
    """Build a call's key. This runs the call's heuristics and its grid function, but no hook.

    An autotuner's call is resolved with its first configuration, whose values are then left out.
    """
    kernel = call.kernel
    first = call.autotuner and first_config(call)
    arguments, grid = Launcher(call, {}, first).resolve(with_hooks=False)
    if first:
        chosen = first.all_kwargs().keys() - call.heuristics.keys()
        arguments = {name: value for name, value in arguments.items() if name not in chosen}
    compiler_options = arguments.keys() - kernel.arg_names
    key = key_from_arguments(
        kind=triton_api.kind_of(call.wrapper),
        source=value_digest([call.name, jit_source_digest(kernel), triton_api.specialisation(kernel)]),
        arguments=arguments,
        constants=constant_names(call.wrapper) | compiler_options,
        with_blocks=not _hooks_set_blocks(call),
    )
    if callable(call.grid) and is_generated(kernel):
        grid = ()  # Inductor shortens its list once it has tuned, and its grids depend only on the arguments.
    return replace(key, grid=grid, fixed_grid=not callable(call.grid))


def family_of(call: "TritonCall", key: CallKey, varying: Collection[str] = ()) -> str:
    """Return a digest that is the same for calls that differ only in sizes and the `varying` constants."""
    return family_digest(
        key,
        call.arguments,
        run_time={*run_time_arguments(call), *varying},
        constants=constant_names(call.wrapper),
        with_blocks=not _hooks_set_blocks(call),
    )


def passed_constants(call: "TritonCall", key: CallKey) -> PassedConstants:
    """Return a call's integer constants, with the family that it would have if they were all sizes."""
    values = integer_constants(call)
    return PassedConstants(values, family_of(call, key, varying=values)) if values else PassedConstants()


def identity_of(call: "TritonCall") -> CallIdentity:
    """Return what serving needs to know of a call."""
    key = key_of(call)
    sizes = sizes_of(call)
    inputs = grid_inputs(call) if key.fixed_grid else {}
    return CallIdentity(
        kernel=call.name,
        call_digest=key.digest,
        family=family_of(call, key),
        sizes=sizes,
        rule_inputs=rule_inputs(sizes, inputs, key.grid),
        passed_constants=passed_constants(call, key),
    )


def constant_names(wrapper: KernelInterface) -> set[str]:
    """Return the arguments whose values matter even as floats: `tl.constexpr` and an autotuner's keys."""
    keys = wrapper.keys if isinstance(wrapper, Autotuner) else ()
    kernel, _ = triton_api.unwrap(wrapper)
    return {*triton_api.constexpr_names(kernel), *keys}


def _hooks_set_blocks(call: "TritonCall") -> bool:
    """Return whether a `pre_hook` may set descriptors' blocks, which then hold what the last launch left."""
    return bool(call.autotuner) and any(config.pre_hook for config in (*call.autotuner.configs, *call.remade))


def call_outline(call: "TritonCall") -> CallOutline:
    """Describe what the caller passes. What an autotuner or a heuristic supplies is left out."""
    kernel = call.kernel
    supplied = {*call.heuristics, *(name for config in call.listed for name in config)}
    passed = {
        name: value
        for name, value in (triton_api.defaults_of(kernel) | call.arguments).items()
        if name in kernel.arg_names and name not in supplied
    }
    outline = replace(outline_of(passed, triton_api.constexpr_names(kernel)), computed=tuple(call.heuristics))
    autotuner = call.autotuner
    if not autotuner:
        return outline
    has_hooks = _has_hooks(autotuner) or bool(call.remade)  # A pruner may attach a hook to what it makes.
    return replace(outline, has_hooks=has_hooks, is_pruned=bool(autotuner.early_config_prune))


def _has_hooks(autotuner: Autotuner) -> bool:
    """Return whether an autotuner does more than pass the plain values of a configuration."""
    if autotuner.user_defined_pre_hook or autotuner.reset_to_zero:
        return True
    return any(
        config.pre_hook or plain(config.kwargs).keys() != config.kwargs.keys() for config in autotuner.configs
    )
