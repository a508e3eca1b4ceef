"""Runs whole launches on CPU tensors, with the emulator, which computes floats in fp64."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import key_of
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.recording import record
from collectors.records.script import Script
from collectors.runtime.arguments import name_storages, storage_bytes
from collectors.runtime.torch_api import without_modes
from perfmodel.emulation.emulator import Emulator
from perfmodel.emulation.memory import OutOfWork
from perfmodel.emulation.tensor_memory import Region, TensorMemory
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError


class NotEmulated(BaseException):
    """Says nothing about the kernel. Not an `Exception`, so that its caller's handlers let it pass."""


class CpuLauncher:
    """A handler for `intercept_launches`. `regions` gives the usable part of some storages, by their id."""

    def __init__(self, allowance: int, regions: dict[int, Region]) -> None:
        self._allowance, self._regions = allowance, regions
        self.exact = True
        """False once a made-up function has stood for one that the emulator lacks."""

    def __call__(self, call: TritonCall, _: Callable[[], Any]) -> None:
        with without_modes():
            program = record(call, key_of(call), Script(""), with_contents=False).program({})
            storages = name_storages(Launcher(call, {}).resolve()[0])
            regions = [
                self._regions.get(storage) or Region.of(name, storage_bytes(tensor).numpy())
                for storage, (name, tensor) in storages.items()
            ]
        try:
            emulator = Emulator(program, parse(program.ir), TensorMemory(regions), self._allowance)
            for ids in itertools.product(*map(range, program.grid[::-1])):
                emulator.run(np.array([ids[::-1]]))
        except (OutOfWork, IRError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise NotEmulated(str(error) or "it takes too long") from None
        self._allowance, self.exact = emulator.allowance, self.exact and not emulator.made_up_functions
