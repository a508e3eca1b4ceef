"""KernelBench's format: a file with a module named `ModelNew` or `Model`, and a function `get_inputs`."""

import runpy
from collections.abc import Mapping
from typing import Any

import torch

from collectors.runtime.torch_api import tree_map


class KernelBenchTask:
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
        return list(tree_map(lambda leaf: leaf.to(self._device) if torch.is_tensor(leaf) else leaf, given))
