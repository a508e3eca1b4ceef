"""One call of a Triton kernel as live Python objects.

A script calls a wrapper: an autotuner, `triton.heuristics`, or the JIT kernel itself. A `TritonCall` holds
what the script gave to the outermost one. `launcher.py` repeats the call with another configuration.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from collectors.backends.backend import LiveCall, PreparedLaunch
from collectors.backends.triton.constant_heuristics import Heuristic, is_constant
from collectors.backends.triton.grid_function import Grid, with_variables
from collectors.backends.triton.identity import constant_names, key_of
from collectors.backends.triton.launcher import Launcher, trial_hooks
from collectors.records.call_key import CallKey
from collectors.records.config import UNSET_OPTIONS, Config
from collectors.records.launch import Launch
from collectors.records.sizes import GridTerm
from collectors.runtime import triton_api
from collectors.runtime.arguments import (
    Args,
    Kwargs,
    Tensor,
    TensorMap,
    map_arguments,
    map_tensors,
    plain,
    to_meta,
)
from collectors.runtime.torch_api import without_modes
from collectors.runtime.triton_api import Autotuner, JITFunction, KernelInterface, TritonConfig

MAX_GRID_TENSOR_ELEMENTS = 4096
"""A tensor up to this size that a grid function sees keeps its contents in a recording."""


@dataclass(frozen=True)
class TritonCall(LiveCall):
    """The arguments that a script gave to a kernel's wrapper, before an autotuner or a heuristic adds any."""

    wrapper: KernelInterface
    arguments: Kwargs
    grid: Grid
    positional: int = 0
    """How many of the arguments were passed by position."""
    listed: tuple[Config, ...] = ()
    """The autotuner's configurations, starting with the script's choice."""
    pruned: tuple[TritonConfig, ...] = ()
    """What the autotuner's pruning leaves or makes of its list for this call, once that has been asked."""
    direct: bool = False
    """Whether a library launched a binary that it had kept, which serving does not see."""
    grid_terms: tuple[GridTerm, ...] = ()
    """How a grid that the host computed follows the block sizes."""

    allocates = False
    preparing_writes = False

    @staticmethod
    def of(wrapper: KernelInterface, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TritonCall":
        """Make a call from the arguments of a wrapper's `run`."""
        arguments = triton_api.named_arguments(wrapper, args, kwargs)
        arguments.pop("warmup", None)
        grid = arguments.pop("grid")
        return TritonCall(wrapper, arguments, grid, positional=len(args))

    def split(self) -> tuple[Args, Kwargs]:
        """Return the arguments of the wrapper's `run`, from which `of` would make this call."""
        items = list(self.arguments.items())
        args = tuple(value for _, value in items[: self.positional])
        return args, dict(items[self.positional :], grid=self.grid, warmup=False)

    @property
    def kernel(self) -> JITFunction:
        return triton_api.unwrap(self.wrapper)[0]

    @property
    def reaches_kernel(self) -> bool:
        """False if a library's own wrapper lies below. The call to tune is then the one which that makes."""
        return isinstance(self.kernel, JITFunction)

    @property
    def name(self) -> str:
        return str(self.kernel.__name__)

    @property
    def heuristics(self) -> dict[str, Heuristic]:
        """The functions of `triton.heuristics`, by the names of the values that they compute."""
        return triton_api.unwrap(self.wrapper)[1]

    @property
    def autotuner(self) -> Any:
        """The wrapper if it is an autotuner, or else None."""
        return self.wrapper if isinstance(self.wrapper, Autotuner) else None

    @property
    def defaults(self) -> Kwargs:
        """The values of the heuristics that ignore the call's arguments."""
        return {name: heuristic({}) for name, heuristic in self.heuristics.items() if is_constant(heuristic)}

    @property
    def derived(self) -> list[str]:
        """The names of the values that heuristics compute from the call's arguments."""
        return [name for name, heuristic in self.heuristics.items() if not is_constant(heuristic)]

    @cached_property
    def remade(self) -> tuple[TritonConfig, ...]:
        """The `pruned` configurations if the pruner returned new ones, and otherwise none."""
        if not self.pruned:
            return ()
        declared_ids = set(map(id, self.autotuner.configs))
        return () if declared_ids.issuperset(map(id, self.pruned)) else self.pruned

    def key(self) -> CallKey:
        return key_of(self)

    def constant_names(self) -> Collection[str]:
        return constant_names(self.wrapper)

    def prepare(self, config: Config) -> PreparedLaunch:
        return Launcher(self, config).prepare()

    def compile(self, config: Config) -> None:
        call = Launcher(self, config).kernel_call()
        triton_api.compile_kernel(call.kernel, call.arguments)

    def trial(self, config: Config) -> AbstractContextManager[None]:
        return trial_hooks(self, config)

    def listing(self, configs: Sequence[TritonConfig]) -> "TritonCall":
        """Return the call with these configurations as `listed`, less the values that heuristics replace.

        An option that only some of them set is given its neutral value in the others.
        """
        listed = [plain(config.all_kwargs()) for config in configs]
        neutral = {name: UNSET_OPTIONS[name] for config in listed for name in config if name in UNSET_OPTIONS}
        computed = self.heuristics
        for config in listed:
            for name, value in neutral.items():
                config.setdefault(name, value)
            for name in computed:
                config.pop(name, None)
        return replace(self, listed=tuple(listed), pruned=self.pruned or tuple(configs))

    def after_pruning(self) -> "TritonCall":
        """Return the call with its `pruned` configurations, which its key and its hooks may need."""
        if not (self.autotuner and self.autotuner.early_config_prune):
            return self
        try:
            configs = triton_api.pruned_configs(self.autotuner, *self.split())
        except Exception:  # Triton prunes only at a key's first call, so the script may never meet this.
            configs = list(triton_api.choices_of(self.autotuner).values())
        return replace(self, pruned=tuple(configs))

    def starting_with(self, *configs: Config) -> "TritonCall":
        """Return the call with these configurations ahead of the listed ones, as the script's choice."""
        return replace(self, listed=(*configs, *self.listed))

    def as_captured(self, launch: Launch) -> "TritonCall":
        """Return the call with the script's choice in the capture, and the launch's grid terms."""
        return replace(self.starting_with(*launch.listed[:1]), grid_terms=launch.details.grid_terms)

    def with_tensors(self, change: TensorMap) -> "TritonCall":
        return replace(self, arguments=map_arguments(self.arguments, change))

    def frozen(self, change: TensorMap) -> "TritonCall":
        """Replace each tensor, and fix the variables of the grid function at their present values."""
        return replace(self.with_tensors(change), grid=_frozen_grid(self.grid, change))

    def on_meta(self, with_contents: bool = False) -> "TritonCall":
        """Return a frozen copy that keeps no tensor alive.

        `with_contents` keeps the small tensors that the grid function sees, and so waits for the GPU.
        """
        meta_tensor = to_meta()

        def for_grid(tensor: Tensor) -> Tensor:
            if with_contents and tensor.numel() <= MAX_GRID_TENSOR_ELEMENTS:
                return tensor.cpu()
            return meta_tensor(tensor)

        with without_modes():
            return replace(self.with_tensors(meta_tensor), grid=_frozen_grid(self.grid, for_grid))


def _frozen_grid(grid: Grid, change: TensorMap) -> Grid:
    if callable(grid):
        return with_variables(grid, lambda _, value: map_tensors(value, change))
    return map_tensors(grid, change)
