"""A call of a function that uses `tuner.param`. The function is tuned as a whole, by calling it again."""

import inspect
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from collectors.backends.host.params import listen
from collectors.blame import foreign_code
from collectors.errors import InputError
from collectors.records.config import Config
from collectors.runtime.arguments import TensorMap, map_arguments
from collectors.runtime.torch_api import nested_tensors, tree_map

RETURNED = "the returned value"
"""Stands among the arguments for tensors into which a candidate's results are copied, to be checked."""


@dataclass(frozen=True)
class HostResult:
    result: Any
    asked: set[str]
    """The parameters that the function asked for."""

    @property
    def tensors(self) -> list[Any]:
        return [tensor.detach() for tensor in nested_tensors(self.result)]

    @property
    def outline(self) -> str:
        """All of the result but the contents of its tensors and its floats."""

        def outline(leaf: Any) -> Any:
            return (
                (leaf.dtype, *leaf.shape)
                if torch.is_tensor(leaf)
                else leaf
                if type(leaf) in (bool, int, str)
                else type(leaf)
            )

        return repr(tree_map(outline, self.result))


@dataclass(frozen=True)
class HostCall:
    function: Any
    arguments: dict[str, Any]
    grad_enabled: bool = False
    leaves: tuple[str, ...] = ()
    """The arguments that collect gradients. Those count among the results."""

    @staticmethod
    def of(frame: types.FrameType) -> "HostCall":
        """With the arguments as they stand at the first `tuner.param`."""
        code, known = frame.f_code, frame.f_locals
        if not code.co_flags & inspect.CO_NEWLOCALS:
            raise InputError("`tuner.param` must be called inside the function that launches the kernel.")
        cells = tuple(
            types.CellType(known[name]) if name in known else types.CellType() for name in code.co_freevars
        )
        function = types.FunctionType(code, frame.f_globals, closure=cells)
        arguments: dict[str, Any] = {name: known.get(name) for name in argument_names(code)}
        grad_enabled = torch.is_grad_enabled()
        leaves = tuple(
            name
            for name, value in arguments.items()
            if grad_enabled and torch.is_tensor(value) and value.requires_grad and value.is_leaf
        )
        return HostCall(function, arguments, grad_enabled, leaves)

    @property
    def name(self) -> str:
        return str(self.function.__code__.co_name)

    @property
    def is_self_contained(self) -> bool:
        """Whether its arguments are all copied or immutable, so that it can be called again and again."""

        def is_plain(value: Any) -> bool:
            if isinstance(value, tuple | list):
                return all(
                    is_plain(item) and (isinstance(value, tuple) or not torch.is_tensor(item))
                    for item in value
                )
            return isinstance(value, torch.Tensor | torch.dtype | torch.device | int | float | str | None)

        return all(
            is_plain(value) or (type(value) is dict and not value) for value in self.arguments.values()
        )

    def with_tensors(self, change: TensorMap) -> "HostCall":
        return replace(self, arguments=map_arguments(self.arguments, change))

    def with_room_for_results(self) -> "HostCall":
        results = self.with_tensors(torch.clone).run({}).tensors
        room = tuple(torch.zeros_like(result, memory_format=torch.contiguous_format) for result in results)
        return replace(self, arguments={**self.arguments, RETURNED: room})

    def waits_for_gpu(self) -> bool:
        """As `.item()` does. The function must be known to run."""
        copy = self.with_tensors(torch.clone)
        with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            copy.run({})
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return False

    def run(self, config: Config) -> HostResult:
        """Call the function with these parameters."""
        given, asked = {name: self.arguments[name] for name in argument_names(self.function.__code__)}, set()
        given |= {name: given[name].detach().requires_grad_() for name in self.leaves}
        bound = inspect.BoundArguments(inspect.signature(self.function), given)

        def answer(frame: types.FrameType, name: str, values: Any, default: Any) -> Any:
            asked.add(name)
            return (
                config.get(name, default)
                if frame.f_code is self.function.__code__ or default is not None
                else None
            )

        before = listen(answer)
        try:
            with foreign_code, torch.set_grad_enabled(self.grad_enabled):
                returned = self.function(*bound.args, **bound.kwargs)
            return HostResult((returned, *(given[name].grad for name in self.leaves)), asked)
        finally:
            listen(before)

    def prepare(self, config: Config) -> tuple[Callable[[], None], Callable[[], None]]:
        """Like `Launcher.prepare`. It runs as a graph, so that the host's own time is not counted."""
        self.run(config)
        with foreign_code, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = self.run(config).tensors
        for output in results:  # What a candidate leaves unwritten must not hold an earlier one's result.
            if output.is_contiguous():
                output.view(-1).view(torch.uint8).fill_(0xFF)

        def launch() -> None:
            graph.replay()
            for room, result in zip(self.arguments[RETURNED], results, strict=True):
                room.copy_(result.reshape(room.shape))

        def again() -> None:
            self.run(config) if torch.cuda.is_current_stream_capturing() else graph.replay()

        return launch, again


def argument_names(code: types.CodeType) -> tuple[str, ...]:
    gathering = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + gathering]
