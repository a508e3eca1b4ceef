"""One call of a kernel as live Python objects. `launcher.py` repeats it with another configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from collectors.backends.triton.grid_function import with_variables
from collectors.records.config import UNSET_OPTIONS, Config
from collectors.records.launch import Launch
from collectors.records.sizes import GridTerm
from collectors.runtime import triton_api
from collectors.runtime.arguments import TensorMap, map_arguments, map_tensors, plain, to_meta
from collectors.runtime.torch_api import without_modes

MAX_GRID_TENSOR_ELEMENTS = 4096


@dataclass(frozen=True)
class TritonCall:
    """What the caller gave, before an autotuner or `triton.heuristics` adds to it."""

    wrapper: Any
    """What was called: an autotuner, heuristics or the kernel itself."""
    arguments: dict[str, Any]
    grid: Any
    positional: int = 0
    """How many of the arguments were passed by position."""
    listed: tuple[Config, ...] = ()
    """The autotuner's configurations, starting with the script's own choice."""
    direct: bool = False
    """Whether a library launched a binary that it had kept, which serving does not see."""
    grid_terms: tuple[GridTerm, ...] = ()
    """How a grid that the host computed follows the block sizes."""

    @staticmethod
    def of(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TritonCall":
        """From the arguments of the wrapper's `run`."""
        named = triton_api.named_arguments(wrapper, args, kwargs)
        named.pop("warmup", None)
        return TritonCall(wrapper, named, named.pop("grid"), len(args))

    @property
    def kernel(self) -> Any:
        return triton_api.unwrap(self.wrapper)[0]

    @property
    def reaches_kernel(self) -> bool:
        """False if another wrapper lies below. What that does is unknown, so the call to tune is its own."""
        return isinstance(self.kernel, triton_api.JITFunction)

    @property
    def name(self) -> str:
        return str(self.kernel.__name__)

    @property
    def heuristics(self) -> dict[str, Any]:
        return triton_api.unwrap(self.wrapper)[1]

    @property
    def autotuner(self) -> Any:
        return self.wrapper if isinstance(self.wrapper, triton_api.Autotuner) else None

    def split(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The inverse of `of`."""
        items = list(self.arguments.items())
        keywords = dict(items[self.positional :], grid=self.grid, warmup=False)
        return tuple(value for _, value in items[: self.positional]), keywords

    def listing(self, configs: Sequence[Any]) -> "TritonCall":
        """With these `triton.Config` objects as `listed`, less the values that heuristics replace."""
        listed, derived = [plain(config.all_kwargs()) for config in configs], self.heuristics
        unset = {name: UNSET_OPTIONS[name] for config in listed for name in config if name in UNSET_OPTIONS}
        complete = (config | {name: unset[name] for name in unset if name not in config} for config in listed)
        kept = ({name: config[name] for name in config if name not in derived} for config in complete)
        return replace(self, listed=tuple(kept))

    def starting_with(self, *configs: Config) -> "TritonCall":
        return replace(self, listed=(*configs, *self.listed))

    def as_captured(self, launch: Launch) -> "TritonCall":
        """With what was learnt about this call after it was first seen."""
        return replace(self.starting_with(*launch.listed[:1]), grid_terms=launch.details.grid_terms)

    def with_tensors(self, change: TensorMap) -> "TritonCall":
        return replace(self, arguments=map_arguments(self.arguments, change))

    def frozen(self, change: TensorMap) -> "TritonCall":
        """Like `with_tensors`, and with the grid function as it stands now."""
        return replace(self.with_tensors(change), grid=_freeze_function(self.grid, change))

    def on_meta(self, with_contents: bool = False) -> "TritonCall":
        """A copy that keeps no tensor alive, with the grid function as it stands now.

        `with_contents` keeps the contents of small tensors that the function sees, and so waits for the GPU.
        """
        twin = to_meta()

        def for_grid(tensor: Any) -> Any:
            return (
                tensor.cpu() if with_contents and tensor.numel() <= MAX_GRID_TENSOR_ELEMENTS else twin(tensor)
            )

        with without_modes():
            return replace(self.with_tensors(twin), grid=_freeze_function(self.grid, for_grid))


def _freeze_function(function: Any, change: TensorMap) -> Any:
    if not callable(function):
        return map_tensors(function, change)
    return with_variables(function, lambda _, value: map_tensors(value, change))
