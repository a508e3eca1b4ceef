"""One call of a host function: a Python function that chooses block sizes and launches kernels.

The function asks for its values through `tuner.param`, or through marks that we have added. It is tuned as a
whole, by calling it again with other answers.
"""

import inspect
import warnings
from dataclasses import dataclass, replace
from types import CellType, FrameType, FunctionType
from typing import Any

import torch

from collectors.backends.backend import LiveCall, PreparedLaunch
from collectors.backends.host.params import listen
from collectors.blame import foreign_code
from collectors.errors import InputError, Uncheckable
from collectors.io.digests import value_digest
from collectors.records.call_key import CallKey
from collectors.records.config import Config, Setting
from collectors.records.served import CallIdentity
from collectors.records.sizes import rule_inputs
from collectors.runtime.arguments import (
    Kwargs,
    Tensor,
    TensorMap,
    argument_names,
    argument_sizes,
    map_arguments,
)
from collectors.runtime.torch_api import nested_tensors, tree_map
from collectors.runtime.traits import family_digest, key_from_arguments
from collectors.source.imported_sources import sources_digest
from perfmodel.workload import Footprint

RETURNED = "the returned value"
"""The name of a further argument: tensors into which a candidate's results are copied, to be checked."""
WAITS_FOR_GPU = (
    "it waits for the GPU, as `.item()` or a copy to the CPU does, so it cannot be timed as a graph"
)
UNWRITTEN_BYTE = 0xFF


@dataclass(frozen=True)
class HostResult:
    """The result of one run of a host function."""

    result: Any
    """The returned value, followed by the gradients of the arguments."""
    asked: set[str]
    """The parameters that the function asked for."""

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor.detach() for tensor in nested_tensors(self.result)]

    @property
    def outline(self) -> str:
        """All of the result as text, but for the contents of its tensors and its floats."""
        return repr(tree_map(_leaf_outline, self.result))


def _leaf_outline(leaf: Any) -> object:
    if torch.is_tensor(leaf):
        return (leaf.dtype, *leaf.shape)
    if type(leaf) in (bool, int, str):
        return leaf
    return type(leaf)


@dataclass(frozen=True)
class HostCall(LiveCall):
    """A host function with the arguments of one call."""

    function: Any
    arguments: Kwargs
    grad_enabled: bool = False
    leaves: tuple[str, ...] = ()
    """The arguments that collect gradients. Those count among the results."""

    @staticmethod
    def of(frame: FrameType) -> "HostCall":
        """Make a call from a running function's frame, with the arguments as they stand now."""
        code = frame.f_code
        if not code.co_flags & inspect.CO_NEWLOCALS:
            raise InputError("`tuner.param` must be called inside the function that launches the kernel.")
        variables = frame.f_locals
        cells = [CellType(variables[name]) if name in variables else CellType() for name in code.co_freevars]
        function = FunctionType(code, frame.f_globals, closure=tuple(cells))
        arguments = {name: variables.get(name) for name in argument_names(code)}
        grad_enabled = torch.is_grad_enabled()
        leaves = [name for name, value in arguments.items() if grad_enabled and _collects_gradient(value)]
        return HostCall(function, arguments, grad_enabled, tuple(leaves))

    @property
    def name(self) -> str:
        return str(self.function.__code__.co_name)

    @property
    def is_self_contained(self) -> bool:
        """Whether the arguments are all copied or immutable, so the call can be repeated."""
        values = self.arguments.values()
        return all(_is_copied_or_immutable(value) or (type(value) is dict and not value) for value in values)

    def key(self) -> CallKey:
        """Count the function's whole file as its code, with the modules that the file imports."""
        code = self.function.__code__
        package = self.function.__globals__.get("__package__") or ""
        code_digest = sources_digest(code.co_filename, package) or value_digest(code.co_code)
        return key_from_arguments("host", f"{code_digest} {self.function.__qualname__}", self.arguments)

    def identity(self) -> CallIdentity:
        """Return what serving needs to know of the call."""
        key = self.key()
        sizes = argument_sizes(self.arguments)
        return CallIdentity(
            kernel=self.name,
            call_digest=key.digest,
            family=family_digest(key, self.arguments, run_time=self.arguments),
            sizes=sizes,
            rule_inputs=rule_inputs(sizes, {}, key.grid),
        )

    def with_tensors(self, change: TensorMap) -> "HostCall":
        return replace(self, arguments=map_arguments(self.arguments, change))

    def for_measuring(self, footprint: Footprint | None) -> tuple["HostCall", None]:
        """Add room for the results. The footprint is that of one kernel, so it is not trusted."""
        results = self.with_tensors(torch.clone).run({}).tensors
        if self._waits_for_gpu():
            raise Uncheckable(WAITS_FOR_GPU)
        room = tuple(torch.zeros_like(result, memory_format=torch.contiguous_format) for result in results)
        return replace(self, arguments={**self.arguments, RETURNED: room}), None

    def _waits_for_gpu(self) -> bool:
        """Run the function, which must be known to work, while torch raises an error for each wait."""
        copy = self.with_tensors(torch.clone)
        with warnings.catch_warnings(action="ignore"):  # Torch warns that the mode is a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            copy.run({})
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return False

    def run(self, config: Config) -> HostResult:
        """Call the function, and answer its requests for values from a configuration."""
        code = self.function.__code__
        given = {name: self.arguments[name] for name in argument_names(code)}
        given |= {name: given[name].detach().requires_grad_() for name in self.leaves}
        bound = inspect.BoundArguments(inspect.signature(self.function), given)
        asked = set()

        def answer(frame: FrameType, name: str, values: object, default: Setting | None) -> Setting | None:
            asked.add(name)
            is_other_marked_function = frame.f_code is not code and default is None
            return None if is_other_marked_function else config.get(name, default)

        previous_listener = listen(answer)
        try:
            with foreign_code, torch.set_grad_enabled(self.grad_enabled):
                returned = self.function(*bound.args, **bound.kwargs)
        finally:
            listen(previous_listener)
        gradients = [given[name].grad for name in self.leaves]
        return HostResult((returned, *gradients), asked)

    def prepare(self, config: Config) -> PreparedLaunch:
        """Capture the function as a CUDA graph, so that the host's own time is not counted."""
        self.run(config)
        graph = torch.cuda.CUDAGraph()
        with foreign_code, torch.cuda.graph(graph):
            results = self.run(config).tensors
        for result in results:  # What a candidate leaves unwritten must not hold an earlier one's result.
            if result.is_contiguous():
                result.view(-1).view(torch.uint8).fill_(UNWRITTEN_BYTE)

        def launch_and_keep_results() -> None:
            graph.replay()
            for room, result in zip(self.arguments[RETURNED], results, strict=True):
                room.copy_(result.reshape(room.shape))

        def launch_again() -> None:
            if torch.cuda.is_current_stream_capturing():  # A graph cannot be replayed into another.
                self.run(config)
            else:
                graph.replay()

        return PreparedLaunch(first=launch_and_keep_results, again=launch_again)


def _collects_gradient(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.requires_grad and value.is_leaf)


def _is_copied_or_immutable(value: object) -> bool:
    """Return whether repeated calls can share a value. A tuple's tensors are copied, and a list's are not."""
    if isinstance(value, list) and any(map(torch.is_tensor, value)):
        return False
    if isinstance(value, tuple | list):
        return all(map(_is_copied_or_immutable, value))
    return isinstance(value, torch.Tensor | torch.dtype | torch.device | int | float | str | None)
