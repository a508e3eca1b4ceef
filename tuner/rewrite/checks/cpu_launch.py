"""Runs whole Triton launches on CPU tensors, so that a rewrite of a kernel can be checked with no GPU.

The kernel is compiled only as far as Triton's IR. The emulator then runs the grid's programs on the tensors'
real memory. It computes floats in fp64, and raises OutOfBounds for an access outside a tensor.

Programs run side by side, which is quick, and shows updates that are lost between them. But it hides the
race of a program that reads what another overwrites. So a launch that may race is by default run again, with
its programs in turn. A rewrite must be right in both orders.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.cpu_program import program_with_storages
from collectors.errors import NotEmulated
from collectors.runtime.arguments import storage_bytes
from collectors.runtime.torch_api import without_modes
from perfmodel.emulation.emulator import Emulator
from perfmodel.emulation.memory import OutOfWork
from perfmodel.emulation.sampling import elements_per_program, largest_batch, run_whole_grid
from perfmodel.emulation.tensor_memory import Region, TensorMemory
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError
from perfmodel.program import Program


class CpuLauncher:
    """A handler for `intercept_launches` that emulates the launches of one call."""

    def __init__(self, allowance: int, regions: Mapping[int, Region], side_by_side: bool) -> None:
        self._side_by_side = side_by_side
        """Whether to keep what programs compute side by side, even if their order may matter."""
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
            emulator = self._run(program, memory_regions)
        except (OutOfWork, IRError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise NotEmulated(str(error) or "it takes too long") from None
        self._allowance = emulator.allowance
        if emulator.made_up_functions:
            self.exact = False

    def _run(self, program: Program, regions: Sequence[Region]) -> Emulator:
        """Run a launch, and return the emulator whose results the regions now hold."""
        kernel = parse(program.ir)
        batch_size = largest_batch(elements_per_program(kernel))
        if batch_size > 1:
            contents_before = [region.data.copy() for region in regions]
            memory = TensorMemory(regions)
            emulator = Emulator(program, kernel, memory, self._allowance)
            with suppress(OutOfWork, IRError):  # Some kernels can only be emulated in turn.
                run_whole_grid(program.grid, batch_size, emulator.run)
                if self._side_by_side or not memory.order_may_matter:
                    return emulator
            for region, contents in zip(regions, contents_before, strict=True):
                region.data[:] = contents

        emulator = Emulator(program, kernel, TensorMemory(regions), self._allowance)
        run_whole_grid(program.grid, 1, emulator.run)
        return emulator
