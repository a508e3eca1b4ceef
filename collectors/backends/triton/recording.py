"""A call of a Triton kernel, kept without its tensors, from which any configuration can be compiled.

There are two tiers. Triton's front end gives IR in milliseconds, which is enough for an analysis. A full
build takes up to seconds, and gives the binary's registers and instruction counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from collectors.backends.backend import KernelRecording
from collectors.backends.triton.builder import build_kernel
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import resized
from collectors.backends.triton.data_integers import data_floats, data_integers
from collectors.backends.triton.description import describe
from collectors.backends.triton.kernel_facts import KernelFacts
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.listed_configs import is_pruned
from collectors.backends.triton.moves import find_moves
from collectors.backends.triton.source_lines import with_original_lines
from collectors.backends.triton.transformed_kernel import KernelCall
from collectors.records.call_key import CallKey
from collectors.records.config import Config
from collectors.records.launch import Launch, LaunchReference
from collectors.records.outcomes import Analysis, Build, Status
from collectors.records.script import Script
from collectors.runtime import triton_api
from collectors.runtime.arguments import name_storages, plain, tensors_in
from collectors.runtime.buffers import buffer_of, with_repeated_contents
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.torch_api import storage_id, without_modes
from collectors.runtime.triton_api import TensorDescriptor
from collectors.source.edits import Unpatchable
from hardware_specs import GpuSpec
from perfmodel.analysis.analyse import analyse
from perfmodel.equivalence.paths import SizeTests, size_tests
from perfmodel.equivalence.triton_launch import TritonLaunch
from perfmodel.ir.syntax import IRError
from perfmodel.program import Buffer, Pointer, Program

MIN_ADDRESS = 2**40
"""An integer argument of at least this is taken for a raw address."""


@dataclass(frozen=True)
class TritonRecording(KernelRecording):
    """The recording of one distinct call of a Triton kernel."""

    launch: Launch
    reference: LaunchReference
    call: TritonCall
    """The call, with its tensors on the meta device."""
    buffers: dict[int, Buffer]
    """What is known of each storage, by the `storage_id` of those tensors."""

    def as_referred_to(self, reference: LaunchReference) -> "TritonRecording":
        """At other sizes, keep the contents of only those buffers whose size is unchanged, or repeat them."""
        if reference == self.reference:
            return self
        call = replace(self.call, grid_terms=reference.grid_terms)
        if not reference.sizes:
            return replace(self, reference=reference, call=call)
        call = resized(call, dict(reference.sizes))
        known = {buffer.name: buffer for buffer in self.buffers.values()}
        buffers = {}
        for storage, (name, tensor) in name_storages(call.arguments).items():
            buffer = known.get(name)
            size_bytes = tensor.untyped_storage().nbytes()
            if buffer and buffer.size_bytes == size_bytes:
                buffers[storage] = buffer
            elif buffer and reference.repeats_contents:
                buffers[storage] = with_repeated_contents(
                    buffer_of(name, tensor, with_contents=False), buffer
                )
        return TritonRecording(self.launch, reference, call, buffers)

    def program(self, config: Config) -> Program:
        """Return a configuration's IR with its arguments. Raises what the front end or the script raises."""
        program, _ = self._program_of(Launcher(self.call, config).kernel_call())
        return replace(program, ir=with_original_lines(program.ir))

    def moves(self, config: Config, gpu: GpuSpec) -> list[Config]:
        if not self.launch.details.can_be_transformed:
            return []
        free = self.free_integers()
        try:
            with failing_as(Status.COMPILE_ERROR):
                facts = KernelFacts(Launcher(self.call, config).kernel_call(), self._program_of, free)
            return find_moves(facts, gpu, free)
        except (CandidateFailed, IRError, Unpatchable):
            return []

    def _program_of(self, call: KernelCall) -> tuple[Program, list[str]]:
        """Return a call's program, and the argument behind each parameter of its IR."""
        arguments = call.arguments
        ir, parameters, layouts = triton_api.lower(call.kernel, arguments)
        buffers = {
            storage: self.buffers.get(storage) or buffer_of(name, tensor, with_contents=False)
            for storage, (name, tensor) in name_storages(arguments).items()
        }
        values = []
        for _, value in parameters:
            tensors = tensors_in(value)
            for tensor in tensors:
                offset_bytes = tensor.storage_offset() * tensor.element_size()
                values.append(Pointer(list(buffers).index(storage_id(tensor)), offset_bytes))
            if isinstance(value, TensorDescriptor):
                values += [*value.shape, *value.strides]
            if not tensors:
                values.append(value)
        program = Program(ir, call.grid, tuple(values), tuple(buffers.values()), layouts)
        return program, triton_api.names_behind(parameters)

    def analyse(self, tiling: Config) -> Analysis:
        try:
            with failing_as(Status.COMPILE_ERROR):
                program = self.program(tiling)
                arguments, _ = Launcher(self.call, tiling).resolve()
        except CandidateFailed as failure:
            return Analysis(failure.status, str(failure))
        if min(program.grid) < 1:
            return Analysis(Status.COMPILE_ERROR, f"its grid, {program.grid}, is empty")
        derived_options = [name for name in self.call.derived if name not in self.call.kernel.arg_names]
        options = plain({name: arguments[name] for name in derived_options})
        try:
            return Analysis(workload=analyse(program), options=options)
        except IRError as error:
            return Analysis(detail=str(error), options=options)

    def build(self, config: Config, gpu: GpuSpec) -> Build:
        return build_kernel(self.call, config, gpu)

    def emulated(self, tiling: Config) -> TritonLaunch:
        with failing_as(Status.COMPILE_ERROR):
            program = self.program(tiling)
        return TritonLaunch(program)

    def size_tests(self, tiling: Config) -> SizeTests:
        """Return no tests for a tiling whose IR cannot be had. No evidence can be had for it either.

        Constants that are among the sizes are made run-time arguments, so that their tests stay in the IR.
        """
        size_constants = self.launch.passed_constants.as_sizes(dict(self.reference.sizes))
        integers = {*self.launch.key.integers, *size_constants}
        try:
            with failing_as(Status.COMPILE_ERROR):
                arguments, _ = Launcher(self.call, tiling).resolve()
                ir, names = triton_api.ir_with_names(self.call.kernel, arguments, size_constants)
            return size_tests(ir, [name if name in integers else None for name in names])
        except (CandidateFailed, IRError):
            return SizeTests()

    def derived_values(self, tiling: Config) -> list[str]:
        try:
            with failing_as(Status.CRASH):
                arguments, _ = Launcher(self.call, tiling).resolve(with_hooks=False)
        except CandidateFailed:
            arguments = {}
        return [repr(arguments.get(name)) for name in self.call.heuristics]

    def is_pruned(self, config: Config) -> bool:
        """Let a pruning function that fails, for want of the tensors' contents perhaps, drop nothing."""
        try:
            with failing_as(Status.CRASH), without_modes():
                return is_pruned(self.call, config)
        except CandidateFailed:
            return False

    def free_integers(self) -> set[str]:
        addresses = {name for name, value in self.launch.key.integers.items() if value >= MIN_ADDRESS}
        return self._data_integers | addresses

    def data_arguments(self) -> set[str]:
        """Count no argument if heuristics run, since any of them may read it."""
        return set() if self.call.derived else self._data_integers | data_floats(self.call)

    def with_data_of(self, call: TritonCall) -> "TritonRecording":
        """Return the recording with the contents of the tensors of a later call of its launch."""
        return replace(self, buffers=_buffers_of(self.call, call, with_contents=True))

    def stands_for(self, other: CallKey) -> bool:
        """Return whether another call differs from this one only in seeds and raw addresses."""
        key = self.launch.key
        if key == other:
            return True
        if key.without_integers() != other.without_integers():
            return False
        for name, value in key.integers.items():
            other_value = other.integers[name]
            both_are_addresses = min(value, other_value) >= MIN_ADDRESS
            if not (value == other_value or both_are_addresses or name in self._data_integers):
                return False
        return True

    @cached_property
    def _data_integers(self) -> set[str]:
        return data_integers(self.call, self.launch.key.integers)


def record(call: TritonCall, key: CallKey, script: Script, with_contents: bool = True) -> TritonRecording:
    """Record a call. `with_contents` copies integer tensors from the GPU, as they may steer addresses."""
    meta_call = call.on_meta(with_contents)
    launch = describe(call, key, script)
    return TritonRecording(launch, launch.reference, meta_call, _buffers_of(meta_call, call, with_contents))


def _buffers_of(meta_call: TritonCall, call: TritonCall, with_contents: bool) -> dict[int, Buffer]:
    """Describe a call's storages, by the `storage_id` of those that have their names in its meta copy."""
    tensors = dict(name_storages(call.arguments).values())
    return {
        storage: buffer_of(name, tensors[name], with_contents)
        for storage, (name, _) in name_storages(meta_call.arguments).items()
        if name in tensors
    }


def makes(call: TritonCall, launch: Launch) -> bool:
    """Return whether a call is this launch. A seed or a raw address may differ between runs of a script."""
    if call.name != launch.kernel:
        return False
    key = call.key()
    if key.without_integers() != launch.key.without_integers():
        return False
    return key == launch.key or record(call, key, launch.script, with_contents=False).stands_for(launch.key)
