"""Runs whole Triton launches on CPU tensors, so that a rewrite of a kernel can be checked with no GPU.

The kernel is compiled only as far as Triton's IR. The emulator then runs the grid's programs in batches on
the tensors' real memory. It computes floats in fp64, and raises OutOfBounds for an access outside a tensor.
"""

from collections.abc import Callable, Mapping

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.cpu_program import program_with_storages
from collectors.errors import NotEmulated
from collectors.runtime.arguments import storage_bytes
from collectors.runtime.torch_api import without_modes
from perfmodel.emulation.emulator import Emulator
from perfmodel.emulation.memory import OutOfWork
from perfmodel.emulation.sampling import elements_per_program, run_whole_grid
from perfmodel.emulation.tensor_memory import Region, TensorMemory
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError


class CpuLauncher:
    """A handler for `intercept_launches` that emulates the launches of one call."""

    def __init__(self, allowance: int, regions: Mapping[int, Region]) -> None:
        self._allowance = allowance
        """The work that is left for all further launches, in elements that the emulator computes."""
        self._regions = regions
        """The usable part of some storages, by their id. Any other storage may be used whole."""
        self.exact = True
        """False once a made-up function has stood in for one that the emulator lacks."""

    def __call__(self, call: TritonCall, _proceed: Callable[[], object]) -> None:
        program, storages = program_with_storages(call)
        with without_modes():
            memory_regions = [
                self._regions.get(storage) or Region.of(name, storage_bytes(tensor).numpy())
                for storage, (name, tensor) in storages.items()
            ]
        try:
            kernel = parse(program.ir)
            emulator = Emulator(program, kernel, TensorMemory(memory_regions), self._allowance)
            run_whole_grid(program.grid, elements_per_program(kernel), emulator.run)
        except (OutOfWork, IRError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise NotEmulated(str(error) or "it takes too long") from None
        self._allowance = emulator.allowance
        if emulator.made_up_functions:
            self.exact = False
