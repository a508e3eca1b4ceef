"""A call of a function that uses `tuner.param`. The function is tuned as a whole, by calling it again."""

import hashlib
import inspect
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from collectors.errors import InputError
from collectors.launch import Config, Launch, Script, Setting
from collectors.runtime.call import map_tensors, plain, signature_of, tensors_in
from collectors.runtime.call_key import traits
from collectors.runtime.params import listen

RETURNED = "the returned value"
"""Stands among the arguments for tensors into which a candidate's results are copied, to be checked."""


@dataclass(frozen=True)
class HostCall:
    function: Any
    arguments: dict[str, Any]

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
        return HostCall(function, {name: known.get(name) for name in argument_names(code)})

    def site(self) -> str:
        parts = (
            _file_digest(self.function.__code__),
            self.function.__qualname__,
            traits([*self.arguments.values()]),
        )
        return f"host:{hashlib.sha256(repr(parts).encode()).hexdigest()[:24]}"

    def describe(
        self, script: Script, choices: dict[str, tuple[Setting, ...]], defaults: Config, calls: int
    ) -> Launch:
        code = self.function.__code__
        return Launch(
            *(script, self.site(), code.co_name, signature_of(tensors_in(tuple(self.arguments.values())))),
            scalars=", ".join(f"{name}={value}" for name, value in plain(self.arguments).items()),
            calls=calls,
            constants=defaults,
            options={},
            backend_options=(),
            listed=(),
            derived=(),
            fixed_grid=True,
            site=self.site(),
            source=f"{code.co_filename}:{code.co_firstlineno}",
            choices=choices,
        )

    def with_tensors(self, change: Callable[[Any], Any]) -> "HostCall":
        return replace(
            self, arguments={name: map_tensors(value, change) for name, value in self.arguments.items()}
        )

    def with_room_for_results(self) -> "HostCall":
        results = self.with_tensors(torch.clone).run({})
        room = tuple(torch.zeros_like(result, memory_format=torch.contiguous_format) for result in results)
        return replace(self, arguments={**self.arguments, RETURNED: room})

    def run(self, config: Config) -> list[Any]:
        """Return the tensors that it returns."""
        given = {name: self.arguments[name] for name in argument_names(self.function.__code__)}
        bound = inspect.BoundArguments(inspect.signature(self.function), given)
        before = listen(lambda frame, name, values, default: config.get(name, default))
        try:
            return list(filter(torch.is_tensor, tree_leaves(self.function(*bound.args, **bound.kwargs))))
        finally:
            listen(before)

    def first_launch(
        self, config: Config, reset: Callable[[], None], just_before: Callable[[], None]
    ) -> Callable[[], None]:
        """Like `Call.first_launch`. It runs as a graph, so that the host's own time is not counted."""
        self.run(config)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = self.run(config)
        for output in results:  # What a candidate leaves unwritten must not hold an earlier one's result.
            if output.is_contiguous():
                output.view(-1).view(torch.uint8).fill_(0xFF)
        reset()
        just_before()
        graph.replay()
        for room, result in zip(self.arguments[RETURNED], results, strict=True):
            room.copy_(result.reshape(room.shape))

        def again() -> None:
            self.run(config) if torch.cuda.is_current_stream_capturing() else graph.replay()

        return again


class HostLog:
    """A listener that gathers each distinct call's parameters, and gives the defaults."""

    def __init__(self, on_call: Callable[[HostCall, str], None]) -> None:
        self._on_call, self._last = on_call, ((0, 0), "", set[str]())
        self.choices: dict[str, dict[str, tuple[Setting, ...]]] = {}
        self.defaults: dict[str, dict[str, Setting]] = {}

    def __call__(
        self, frame: types.FrameType, name: str, values: Iterable[Setting], default: Setting
    ) -> Setting:
        caller = id(frame), id(frame.f_code)
        if caller != self._last[0] or name in self._last[2]:
            with torch._C.DisableTorchFunction():
                call = HostCall.of(frame)
                self._last = caller, call.site(), set()
            self._on_call(call, self._last[1])
        _, site, asked = self._last
        asked.add(name)
        listed = {*values, default}
        if len({type(value) for value in listed}) > 1 or not plain({name: default}):
            raise InputError(
                f"the values of `tuner.param({name!r})` must be numbers, flags or words, of one kind."
            )
        self.choices.setdefault(site, {})[name] = tuple(sorted(listed))
        self.defaults.setdefault(site, {})[name] = default
        return default


def argument_names(code: types.CodeType) -> tuple[str, ...]:
    gathering = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + gathering]


@cache
def _file_digest(code: types.CodeType) -> str:
    path = Path(code.co_filename)
    return hashlib.sha256(path.read_bytes() if path.is_file() else code.co_code).hexdigest()
