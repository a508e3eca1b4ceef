"""Launches a tuned configuration in place of one distinct Triton call. Each launch is kept lean.

A `CallCache` brings here only calls that specialise alike, so the binary is loaded once and launched
directly. Under a rule, each new size is a distinct call, so all that can wait is left until it is needed.
"""

import logging
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from operator import methodcaller
from typing import Any

from torch import is_tensor

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.grid_function import Grid, three_axes
from collectors.backends.triton.kept_binary import KeptBinary
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.transformed_kernel import TransformedBinary
from collectors.records.call_key import ALIGNMENT_BYTES
from collectors.records.config import Config
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs, as_tensor, map_tensors, tensors_in, to_meta
from collectors.runtime.call_cache import MAX_ENTRIES, CallCache, tuple_getter
from collectors.runtime.direct_launch import LoadedBinary, Ordering, current_device, parameter_ordering
from collectors.runtime.torch_api import without_modes
from collectors.runtime.traits import shared_storage, traits
from collectors.runtime.triton_api import CompiledKernel, TritonConfig
from collectors.source.edits import Unpatchable

_EXACT_TYPES = (int, bool, type(None))
_address_of = methodcaller("data_ptr")
_LaunchTest = Callable[[Grid, Args], bool]
_log = logging.getLogger(__name__)


class ServedCall:
    """A distinct call with its configuration, which for an autotuner is also given as `listed`.

    `unserved` makes the script's own launch, where that must run.
    """

    _binary: LoadedBinary | TransformedBinary
    _in_order: Ordering

    def __init__(
        self,
        call: TritonCall,
        config: Config,
        listed: TritonConfig | None,
        unserved: Callable[[Args, Kwargs], Any],
    ) -> None:
        self._meta_call = call.on_meta()
        self._launcher = Launcher(self._meta_call, config, listed)
        self._unserved = unserved
        self._wrapper = call.wrapper
        self._kernel = call.kernel
        self._names = call.kernel.arg_names
        self._loaded_for: tuple[Grid, object] | None = None
        """The grid, and the values of the heuristics, with which the binary was loaded."""
        self._refused = False

        # A library may keep what we return, and launch it with the grid that it thinks belongs to it.
        self._returned = KeptBinary(lambda: self._script_compiled, self._relaunch)
        _, self._script_grid = Launcher(call, {}, listed).resolve(with_hooks=False)
        run_time_names = call.arguments.keys() - triton_api.constexpr_names(self._kernel)
        self._run_time_names = [name for name in self._names if name in run_time_names]
        self._placement = _placement_of(map(call.arguments.get, self._run_time_names))

    def launch(self, args: Args, kwargs: Kwargs) -> Any:
        """Launch with what the script gave to its wrapper."""
        if self._refused:
            return self._unserved(args, kwargs)
        launcher = self._launcher
        values, keywords = launcher.apply(args, kwargs)
        if self._loaded_for is None and not self._load(values, keywords):
            return self._unserved(args, kwargs)
        ordered = self._in_order(values, keywords)
        grid = keywords["grid"]
        if callable(grid):
            grid = grid(dict(zip(self._names, ordered, strict=False)))
        derived = launcher.heuristics and traits([keywords[name] for name in launcher.heuristics], True)
        # A grid function or a heuristic may read more than arguments.
        if (grid, derived) != self._loaded_for:
            if self._loaded_for:
                return self._unserved(args, kwargs)
            self._loaded_for = grid, derived
        for hook in self._kernel.pre_run_hooks:
            hook(*values, **{name: keywords[name] for name in keywords if name not in ("grid", "warmup")})
        self._binary.start(grid, ordered, current_device())
        if launcher.listed:
            self._wrapper.best_config = launcher.listed
        return self._returned

    def _load(self, values: Args, keywords: Kwargs) -> bool:
        """Load the binary, and return whether that worked.

        At a rule's other sizes it may not compile or fit.
        """
        try:
            if transformations := self._launcher.transformations:
                self._binary = TransformedBinary(self._kernel, values, keywords, transformations)
            else:
                self._binary = LoadedBinary(triton_api.compile_as_called(self._kernel, values, keywords))
            self._in_order = parameter_ordering(self._kernel, values, keywords)
        except (*triton_api.REJECTIONS, triton_api.CompilationError, Unpatchable):
            _log.debug("%s cannot be served at these sizes", self._kernel.__name__, exc_info=True)
            self._refused = True
        return not self._refused

    def _relaunch(self, grid: Grid, values: Args) -> None:
        """Serve a library's direct launch if it is this very call, and else launch the script's binary."""
        if self._loaded_for and self._is_this_call(grid, values):
            self._binary.start(self._loaded_for[0], values, current_device())
        else:
            self._script_binary.start(grid, values, current_device())

    @cached_property
    def _script_compiled(self) -> CompiledKernel:
        # The grid function is left out, since it may read a tensor, and those are now empty.
        call = replace(self._meta_call, grid=self._script_grid, grid_terms=())
        arguments, _ = Launcher(call, {}, self._launcher.listed).resolve()
        return triton_api.compile_kernel(self._kernel, arguments)

    @cached_property
    def _script_binary(self) -> LoadedBinary:
        return LoadedBinary(self._script_compiled)

    @cached_property
    def _is_this_call(self) -> _LaunchTest:
        """Says if a direct launch has this call's grid and run-time arguments."""
        own_values = tuple(map(self._meta_call.arguments.get, self._run_time_names))
        own_traits = _traits_of(own_values)
        run_time_of = tuple_getter(list(map(self._names.index, self._run_time_names)))

        def compare(values: Args, _: Kwargs) -> bool:
            with without_modes():
                meta_values = map_tensors(values, to_meta())
            return _placement_of(values) == self._placement and _traits_of(meta_values) == own_traits

        find = CallCache(self._run_time_names, (), compare).find

        def is_this_call(grid: Grid, values: Args) -> bool:
            if three_axes(grid) != self._script_grid:
                return False
            return find(tuple(map(as_tensor, run_time_of(values))), {})

        return _remembering(
            is_this_call, dict(zip(map(self._names.index, self._run_time_names), own_values, strict=True))
        )


def _remembering(test: _LaunchTest, example: Mapping[int, object]) -> _LaunchTest:
    """Return a quicker test of a direct launch, since some libraries make no other kind.

    `example` has the launch's run-time values, by position.
    A binary sees only its grid, numbers and addresses, and an allocator repeats its addresses. So the answer
    is kept under those. The library answers for the dtypes, as it does with any binary that it keeps.
    """
    pointers = [position for position, value in example.items() if is_tensor(value)]
    numbers = [position for position, value in example.items() if type(value) in _EXACT_TYPES]
    floats = [value for value in example.values() if type(value) is float]
    if len(pointers) + len(numbers) + len(floats) < len(example):
        return test
    pointers_of = tuple_getter(pointers)
    numbers_of = tuple_getter(numbers)
    answers: dict[Hashable, bool] = {}

    def remembering_test(grid: Grid, values: Args) -> bool:
        try:
            key = (*grid, *numbers_of(values), *map(_address_of, pointers_of(values)))
        except AttributeError:  # It passes a raw address, or None.
            return test(grid, values)
        answer = answers.get(key)
        if answer is None:
            if len(answers) >= MAX_ENTRIES:
                answers.clear()
            answer = answers[key] = test(grid, values)
        return answer

    return remembering_test


def _placement_of(values: Iterable[object]) -> Hashable:
    """Return what tensors lose on the meta device: where each is, and whether it is aligned."""
    return tuple((tensor.device, tensor.data_ptr() % ALIGNMENT_BYTES == 0) for tensor in tensors_in(*values))


def _traits_of(meta_values: Args) -> Hashable:
    return traits(meta_values), shared_storage(tensors_in(*meta_values))
