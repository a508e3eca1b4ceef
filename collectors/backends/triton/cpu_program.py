"""Prepares a call of a Triton kernel on CPU tensors for the emulator."""

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import key_of
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.recording import record
from collectors.records.script import Script
from collectors.runtime.arguments import Tensor, name_storages
from collectors.runtime.torch_api import without_modes
from perfmodel.program import Program


def program_with_storages(call: TritonCall) -> tuple[Program, dict[int, tuple[str, Tensor]]]:
    """Return a call's IR and arguments, and `name_storages` of its tensors, in the order of its buffers."""
    with without_modes():
        recording = record(call, key_of(call), Script(""), with_contents=False)
        return recording.program({}), name_storages(Launcher(call, {}).resolve()[0])
