"""KernelBench's format: a file with a module named `ModelNew` or `Model`, and a function `get_inputs`."""

import runpy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from collectors.launch import Operator


class Problem:
    """`task` holds `get_inputs`, and perhaps `get_init_inputs`. One seed gives all the same weights."""

    def __init__(
        self, names: Mapping[str, Any], task: str, model: str, seed: int, device: str = "cuda"
    ) -> None:
        self._task, self._device = runpy.run_path(task), device
        torch.manual_seed(seed)
        arguments = self._task.get("get_init_inputs", list)()
        torch.manual_seed(seed)
        self.model = names[model](*arguments).to(device)

    def inputs(self, seed: int) -> list[Any]:
        torch.manual_seed(seed)
        given = self._task["get_inputs"]()
        return list(tree_map(lambda each: each.to(self._device) if torch.is_tensor(each) else each, given))


class OperatorLog(TorchDispatchMode):
    """Reports PyTorch's own operators, but for those that only allocate or view."""

    def __init__(self, report: Callable[[Operator], None]) -> None:
        from torch.utils.flop_counter import flop_registry  # It imports Triton's autotuner, and much else.

        super().__init__()
        self._report, self._formulas = report, flop_registry

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), function.overloadpacket.__name__
        tensors = [
            each for each in tree_leaves((args, kwargs, result)) if torch.is_tensor(each) and not each.is_meta
        ]
        if tensors and not function.is_view and "empty" not in name and "view" not in name:
            formula = self._formulas.get(function.overloadpacket)
            flops = formula(*args, **(kwargs or {}), out_val=result) if formula else 0
            sizes = (
                min(each.numel() * each.element_size(), each.untyped_storage().nbytes()) for each in tensors
            )
            self._report(Operator(name, str(tensors[0].dtype).removeprefix("torch."), flops, sum(sizes)))
        return result
