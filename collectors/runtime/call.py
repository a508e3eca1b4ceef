"""One launch as live Python objects, which can be repeated with another configuration."""

import copy
import hashlib
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from collectors.launch import Config, Launch, Script, Setting
from collectors.runtime import triton_api
from collectors.runtime.triton_api import TensorDescriptor, TensorWrapper

_KERNELS: dict[str, Any] = {}


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy an argument with each tensor in it replaced."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, TensorDescriptor | TensorWrapper):
        value = copy.copy(value)
        value.base = change(value.base)
    elif isinstance(value, tuple) and not isinstance(value, torch.Size):
        items = [map_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(value, found.append)
    return found


def signature_of(tensors: list[Any]) -> str:
    return ", ".join(f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}" for tensor in tensors)


def plain(values: dict[str, Any]) -> dict[str, Setting]:
    """The entries that are numbers, flags or text."""
    unwrapped = {name: getattr(value, "value", value) for name, value in values.items()}
    return {name: value for name, value in unwrapped.items() if type(value) in (bool, int, float, str)}


@dataclass(frozen=True)
class Call:
    kernel: Any
    arguments: dict[str, Any]
    """By name, with defaults, the results of heuristics and compiler options."""
    grid: Any
    heuristics: dict[str, Callable[[dict[str, Any]], Any]] = field(default_factory=dict)
    listed: tuple[Any, ...] = ()
    """The `triton.Config` objects of its autotuner, starting with the one that ran."""
    autotuner: Any = None
    keywords: tuple[str, ...] = ()
    """The arguments that were passed by name."""
    site: Callable[[], str] = str
    """See `site_of`. Empty for a binary that is launched directly."""

    def configured(self, config: Config) -> tuple[dict[str, Any], tuple[int, ...]]:
        """Return the arguments and the grid for a configuration, after hooks and heuristics have seen it."""
        arguments = {name: map_tensors(value, lambda same: same) for name, value in self.arguments.items()}
        if self.listed:
            own = next((listed for listed in self.listed if _agrees(listed, config)), self.listed[0])
            arguments |= own.all_kwargs() | dict(config)
            if self.autotuner.user_defined_pre_hook:
                self.autotuner.pre_hook(arguments, reset_only=True)
            if own.pre_hook:
                own.pre_hook(arguments)
        arguments |= config
        for name, heuristic in self.heuristics.items():
            if name not in config:
                arguments[name] = heuristic(arguments)
        if arguments.get("maxnreg") == 0:
            del arguments["maxnreg"]
        return arguments, self.grid_for(arguments)

    def pruned(self, config: Config) -> bool:
        """Whether the autotuner's `early_config_prune` drops it, if offered beside the script's own."""
        own = self.listed[0]
        offered = triton_api.changed_config(own, config)
        given = {name: value for name, value in self.arguments.items() if name not in own.all_kwargs()}
        keywords = {name: given[name] for name in self.keywords if name in given}
        try:
            kept = self.autotuner.early_config_prune([copy.copy(own), offered], given, **keywords)
        except Exception:
            return False
        return not any(_agrees(listed, config) for listed in kept)

    def first_launch(
        self, config: Config, reset: Callable[[], None], just_before: Callable[[], None]
    ) -> Callable[[], None]:
        """Launch once, on tensors that `reset` has set, and return a way to launch again."""
        reset()
        launch = triton_api.prepare_launch(self.kernel, *self.configured(config))
        just_before()
        launch()
        return launch

    def grid_for(self, arguments: dict[str, Any]) -> tuple[int, ...]:
        grid = self.grid(dict(arguments)) if callable(self.grid) else self.grid
        return (*map(operator.index, grid), 1, 1)[:3]

    def with_tensors(self, change: Callable[[Any], Any]) -> "Call":
        arguments = {name: map_tensors(value, change) for name, value in self.arguments.items()}
        return replace(self, arguments=arguments)

    def without_tensors(self, change: Callable[[Any], Any] | None = None, reading: bool = False) -> "Call":
        """With twins on the meta device, and the grid function as it stands now.

        `reading` keeps the contents of small tensors that the function sees, and so waits for the GPU.
        """
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            grid = _freeze_function(
                self.grid,
                lambda tensor: tensor.cpu() if reading and tensor.numel() <= 4096 else meta_twin(tensor),
            )
            return replace(self.with_tensors(change or meta_twin), grid=grid, site=str)

    def starting_with(self, listed: Any) -> "Call":
        """As if this `triton.Config` came first in the autotuner's list."""
        return replace(self, listed=(listed, *self.listed))

    def with_shared_kernel(self) -> "Call":
        """Each run of a script defines its kernels anew. Using the first keeps one copy of each binary."""
        return replace(self, kernel=_KERNELS.setdefault(triton_api.source_digest(self.kernel), self.kernel))

    def makes(self, launch: Launch) -> bool:
        return self.kernel.__name__ == launch.kernel and self.fingerprint() == launch.fingerprint

    def fingerprint(self) -> str:
        layouts = [(str(tensor.dtype), tuple(tensor.shape), tensor.stride()) for tensor in self.tensors()]
        keys = self.autotuner.keys if self.autotuner else ()
        telling = [*triton_api.constant_names(self.kernel), *keys, "num_warps", "num_stages"]
        constants = plain({name: self.arguments.get(name) for name in telling})
        parts = (triton_api.source_digest(self.kernel), layouts, constants, self.grid_for(self.arguments))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    def tensors(self) -> list[Any]:
        return tensors_in(tuple(self.arguments.values()))

    def describe(self, script: Script, fingerprint: str, calls: int, site: str) -> Launch:
        constants, values = triton_api.constant_names(self.kernel), plain(self.arguments)
        options = {name: value for name, value in values.items() if name not in self.kernel.arg_names}
        scalars = [name for name in self.kernel.arg_names if name in values and name not in constants]
        in_lists = {name for listed in self.listed for name in listed.kwargs}
        return Launch(
            script=script,
            fingerprint=fingerprint,
            kernel=self.kernel.__name__,
            signature=signature_of(self.tensors()),
            scalars=", ".join(f"{name}={values[name]}" for name in scalars),
            calls=calls,
            constants={
                name: values[name]
                for name in self.kernel.arg_names
                if name in values and (name in constants or name in in_lists)
            },
            options=triton_api.default_options() | options,
            backend_options=triton_api.backend_options(),
            listed=tuple(plain(listed.all_kwargs()) for listed in self.listed),
            derived=tuple(self.heuristics),
            site=site,
            source=triton_api.source_place(self.kernel),
            fixed_grid=not callable(self.grid),
            prunes=bool(self.autotuner and self.autotuner.early_config_prune),
        )


def _agrees(listed: Any, config: Config) -> bool:
    return all(config.get(name, value) == value for name, value in plain(listed.all_kwargs()).items())


def meta_twin(tensor: Any) -> Any:
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    whole = torch.empty(elements, dtype=tensor.dtype, device="meta")
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _freeze_function(function: Any, change: Callable[[Any], Any]) -> Any:
    """Copy a grid function with the variables that it sees now, since the script may go on to rebind them."""
    if not isinstance(function, types.FunctionType):
        return map_tensors(function, change)
    names = dict(function.__globals__)
    names |= {name: map_tensors(names[name], change) for name in function.__code__.co_names if name in names}
    cells = []
    for cell in function.__closure__ or ():
        try:
            cells.append(types.CellType(map_tensors(cell.cell_contents, change)))
        except ValueError:  # Not yet assigned.
            cells.append(cell)
    frozen = types.FunctionType(function.__code__, names, None, function.__defaults__, tuple(cells))
    frozen.__kwdefaults__ = function.__kwdefaults__
    return frozen
