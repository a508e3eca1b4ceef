"""Runs a model in KernelBench's format: a torch module named `ModelNew` or `Model`, with `get_inputs`."""

from collections.abc import Mapping
from typing import Any

import torch

from collectors.runtime.torch_api import tree_map


class KernelBenchTask:
    """A model with its source of inputs. One seed gives a solution and its reference the same weights.

    `names` are the globals of the file that defines the class `model`. `task` are those of the file that
    has `get_inputs`, and perhaps `get_init_inputs`.
    """

    def __init__(
        self, names: Mapping[str, Any], task: Mapping[str, Any], model: str, seed: int, device: str = "cuda"
    ) -> None:
        self._task = task
        self._device = device
        torch.manual_seed(seed)
        arguments = self._task.get("get_init_inputs", list)()
        torch.manual_seed(seed)
        self.model = names[model](*arguments).to(device)

    def inputs(self, seed: int) -> list[Any]:
        """Return the arguments of one call of the model, with their tensors on the device."""
        torch.manual_seed(seed)
        inputs = self._task["get_inputs"]()
        return list(tree_map(lambda leaf: leaf.to(self._device) if torch.is_tensor(leaf) else leaf, inputs))
