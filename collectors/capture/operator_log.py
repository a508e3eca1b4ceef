"""Logs the PyTorch operators that a script would run on a GPU, so that their time can be forecast too.

The script runs on the fake GPU, where every tensor is on the CPU. One mode of torch's sees which tensors the
script sends to the GPU, and marks them. Another sees each operator, and counts it if it touches such a
tensor. One of torch's operators may run several library kernels, and each of those is an `Operator` here.
The operators that only serve the script's checks of its own results are not counted.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from collectors.capture.check_filter import CheckFilter, Counting
from collectors.capture.gpu_allocations import is_on_gpu, mark_on_gpu
from collectors.capture.torch_operators import OperatorCall, describe, row_operator
from collectors.fake_gpu import fake_cuda
from collectors.fake_gpu.fake_libraries import CHECK_LISTENERS
from collectors.records.launch import format_shapes
from collectors.runtime.arguments import Args, Kwargs, Tensor, shapes_of
from collectors.runtime.torch_api import DispatchMode, TorchOperator, nested_tensors
from perfmodel.operators.operator import Operator

_NO_WORK = (
    "empty",
    "rand",
    "uniform",
    "normal",
    "view",
    "_local_scalar",
    "lift",
    "set",
    "resize",
    "scalar_tensor",
)
"""Parts of the names of operators that allocate, read a number, or draw random inputs. None is counted."""
SHOWN_INPUTS = 3
ROUNDING_ERROR = 1e-9
"""A count may be a fraction. One below this is zero."""


class OperatorLog(DispatchMode):
    """The counts of a script's operators, taken while `listening`."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: Counter[tuple[str, Operator]] = Counter()
        """The calls of each library operator, with a label such as `mm(float16[8, 8], ...)`."""
        self.unmodelled: Counter[str] = Counter()
        """The calls of the operators that have no model, by name."""
        self.quiet = False
        """Whether the operators now running are parts of one that has been counted already."""
        self.asked_for_gpu = False
        """Whether the torch function now running was told to put its result on the GPU."""
        self.flow = CheckFilter()
        CHECK_LISTENERS.append(self._note_check)

    def note_kernel(self, tensors: Sequence[Tensor]) -> None:
        mark_on_gpu(tensors)
        self.flow.note_kernel(tensors)

    def _note_check(self, first: object = None, second: object = None) -> None:
        self.flow.note_check(nested_tensors(first), nested_tensors(second))

    def forget(self) -> None:
        self.flow = CheckFilter()
        self.operators.clear()
        self.unmodelled.clear()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with _Placement(self), self:
            yield

    def __torch_dispatch__(
        self, function: TorchOperator, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        inputs = nested_tensors((args, kwargs))
        is_made_on_gpu = self.asked_for_gpu or fake_cuda.DEFAULTS.in_extension
        runs_on_gpu = any(map(is_on_gpu, inputs)) if inputs else is_made_on_gpu
        if not runs_on_gpu:
            return result
        outputs = nested_tensors(result)
        mark_on_gpu(outputs)
        name = _name_of(function)
        if function.is_view:
            return result
        is_ignored = self.quiet or any(word in name for word in _NO_WORK)
        counting = None
        if not is_ignored and any(tensor.numel() for tensor in outputs or inputs):
            call = OperatorCall(function, name, args, kwargs or {}, inputs, outputs or inputs[:1])
            counting = self._counting(call)
        self.flow.note_operator(name, inputs, outputs, counting)
        return result

    def _counting(self, call: OperatorCall) -> Counting:
        try:
            kernels = describe(call)
        except (LookupError, ArithmeticError, ValueError):  # It has a form that we do not know.
            kernels = []
        if not kernels:
            return partial(_add, self.unmodelled, [(call.name, 1)])
        label = _label(call.name, call.inputs[:SHOWN_INPUTS])
        return partial(_add, self.operators, [((label, operator), calls) for operator, calls in kernels])


def _add(counter: Counter[Any], counts: Sequence[tuple[object, float]], sign: int) -> None:
    """Add some counts to a counter, or with a `sign` of -1 take them out."""
    for key, calls in counts:
        counter.update({key: sign * calls})
        if counter[key] < ROUNDING_ERROR:
            del counter[key]


def _name_of(function: TorchOperator) -> str:
    """Return an operator's name, which is the same in place and out of place."""
    name = str(function.overloadpacket.__name__).rstrip("_")
    if "flash_attention" in name:
        return "attention_backward" if "backward" in name else "attention"
    return name


def _label(name: str, inputs: list[Tensor]) -> str:
    return f"{name}({format_shapes(shapes_of(inputs))})"


class _Placement(TorchFunctionMode):
    """Sees torch's functions before the fake GPU changes their devices, and marks what they send there."""

    def __init__(self, log: OperatorLog) -> None:
        super().__init__()
        self._log = log

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        log = self._log
        name = getattr(function, "__name__", "")
        sends_to_gpu = _sends_to_gpu(name, args, kwargs)
        # A GPU has one kernel for this, where the CPU runs several operators.
        is_fused = name == "rms_norm" and bool(args) and is_on_gpu(args[0]) and args[0].numel() > 0
        was_quiet = log.quiet
        had_asked = log.asked_for_gpu
        log.quiet = was_quiet or is_fused
        log.asked_for_gpu = sends_to_gpu
        try:
            result = _call_as_on_gpu(function, name, args, kwargs)
        finally:
            log.quiet = was_quiet
            log.asked_for_gpu = had_asked
        if is_fused and not log.quiet:
            key = _label(name, [args[0]]), row_operator(name, args[0], width=args[0].shape[-1])
            log.flow.note_operator(name, [result], [result], partial(_add, log.operators, [(key, 1)]))
        if sends_to_gpu:
            mark_on_gpu(nested_tensors(result))
        return result


def _sends_to_gpu(name: str, args: Args, kwargs: Kwargs) -> bool:
    """Return whether a torch function is told to put its result on the GPU, or does so by default."""
    device = kwargs.get("device")
    places = [*args[1:], device] if name == "to" else [device]
    if name == "cuda" or any(map(_names_gpu, places)):
        return True
    return bool(not device and not nested_tensors(args) and fake_cuda.DEFAULTS.on_gpu)


def _names_gpu(place: object) -> bool:
    if isinstance(place, torch.Tensor):
        return is_on_gpu(place)
    return type(place) is int or (isinstance(place, str | torch.device) and str(place).startswith("cuda"))


def _call_as_on_gpu(function: Callable[..., Any], name: str, args: Args, kwargs: Kwargs) -> Any:
    """Call a function so that it takes a GPU's fused operators, which dropout on the CPU would prevent."""
    if name == "scaled_dot_product_attention":
        if len(args) > 4:
            args = (*args[:4], 0.0, *args[5:])
        if "dropout_p" in kwargs:
            kwargs = kwargs | {"dropout_p": 0.0}
    is_dropout = function is torch.nn.functional.dropout  # It always hands its options on as keywords.
    if is_dropout and kwargs["training"] and 0 < kwargs["p"] < 1 and not kwargs["inplace"]:
        output, _ = torch.native_dropout(args[0], kwargs["p"], True)
        return output
    return function(*args, **kwargs)
