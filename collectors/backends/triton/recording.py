"""One launch, kept without its tensors: its description, and the IR for any configuration."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import FrameType
from typing import Any

import torch

from collectors.backends.host.call import argument_names
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import grid_inputs, resized, sizes_of
from collectors.backends.triton.hooks import derived_above
from collectors.backends.triton.inductor import DROPPED_OPTIONS, is_generated
from collectors.backends.triton.launcher import Launcher
from collectors.records.call_key import CallKey
from collectors.records.config import Config
from collectors.records.launch import Launch, LaunchReference
from collectors.records.launch_details import TritonDetails
from collectors.records.marks import Caller
from collectors.records.outcomes import Status
from collectors.records.script import Script
from collectors.runtime import triton_api
from collectors.runtime.arguments import name_storages, plain, shapes_of, storage_bytes, tensors_in
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.identify import family_of, key_of
from collectors.runtime.outlines import outline_of
from collectors.runtime.torch_api import nested_tensors, storage_id
from collectors.runtime.triton_api import TensorDescriptor
from perfmodel.ir.dataflow import Dataflow
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError, Operation
from perfmodel.program import Buffer, Pointer, Program

MAX_INTEGER_BYTES = 64 * 2**20
"""Integer buffers above this size are taken for data, and their contents are not kept."""
MIN_ADDRESS = 2**40


@dataclass(frozen=True)
class Recording:
    launch: Launch
    call: TritonCall
    """With its tensors on the meta device."""
    buffers: dict[int, Buffer]
    """By the `storage_id` of those tensors."""

    def program(self, config: Config) -> Program:
        """Raises whatever Triton's front end and the script's hooks do."""
        arguments, grid = Launcher(self.call, config).resolve()
        ir, values, layouts = triton_api.lower(self.call.kernel, arguments)
        buffers = {
            storage: self.buffers.get(storage) or buffer_of(name, tensor, with_contents=False)
            for storage, (name, tensor) in name_storages(arguments).items()
        }
        flat: list[Any] = []
        for _, value in values:
            for tensor in (tensors := tensors_in(value)):
                offset_bytes = tensor.storage_offset() * tensor.element_size()
                flat.append(Pointer(list(buffers).index(storage_id(tensor)), offset_bytes))
            flat += [*value.shape, *value.strides] if isinstance(value, TensorDescriptor) else []
            flat += [] if tensors else [value]
        return Program(ir, grid, tuple(flat), tuple(buffers.values()), layouts)

    def ir_with_names(self, arguments: dict[str, Any]) -> tuple[str, list[str]]:
        """Return the kernel's IR for some arguments, and the argument behind each of the IR's parameters."""
        ir, values, _ = triton_api.lower(self.call.kernel, arguments)
        names = []
        for name, value in values:
            names += [name] * (1 + 2 * len(value.shape) if isinstance(value, TensorDescriptor) else 1)
        return ir, names

    def as_referred_to(self, reference: LaunchReference) -> "Recording":
        """At other sizes, the contents of a buffer are known only if its own size is unchanged."""
        if not (reference.sizes or reference.grid_terms):
            return self
        call = replace(self.call, grid_terms=reference.grid_terms)
        if not reference.sizes:
            return replace(self, call=call)
        call, old = resized(call, dict(reference.sizes)), {kept.name: kept for kept in self.buffers.values()}
        buffers = {
            storage: old[name]
            for storage, (name, tensor) in name_storages(call.arguments).items()
            if name in old and old[name].size_bytes == tensor.untyped_storage().nbytes()
        }
        return Recording(self.launch, call, buffers)

    def stands_for(self, other: CallKey) -> bool:
        """Whether a call differs only in integers that cannot change its time: seeds, and raw addresses."""
        key = self.launch.key
        return key.without_integers() == other.without_integers() and all(
            own == theirs or min(own, theirs) >= MIN_ADDRESS or name in self.data_integers
            for (name, own), theirs in zip(key.integers.items(), other.integers.values(), strict=True)
        )

    @cached_property
    def data_integers(self) -> set[str]:
        """The run-time integers that steer no address, mask, loop or branch."""
        if not self.launch.key.integers:
            return set()
        ones = {name: 3 for name, value in self.launch.key.integers.items() if value == 1}  # 1 is folded in.
        try:
            with failing_as(Status.COMPILE_ERROR):
                ir, names = self.ir_with_names(Launcher(self.call, {}).resolve()[0] | ones)
            kernel = parse(ir)
        except (CandidateFailed, IRError):
            return set()
        flow = Dataflow(kernel)
        tests = (
            test for test in flow.operations if test.name == "arith.cmpi" and _tests_position(test, flow)
        )
        steering = flow.address_inputs | flow.upstream(value for test in tests for value in test.operands)
        parameters = zip(names, kernel.body().arguments, strict=False)
        unsteering = {name for name, parameter in parameters if parameter not in steering}
        return set(filter(self._leaves_grid, unsteering & self.launch.key.integers.keys()))

    def _leaves_grid(self, name: str) -> bool:
        other = replace(
            self.call, arguments=self.call.arguments | {name: 4096 + 3 * self.launch.key.integers[name]}
        )
        try:
            with failing_as(Status.CRASH):
                return Launcher(other, {}).resolve()[1] == Launcher(self.call, {}).resolve()[1]
        except CandidateFailed:
            return False

    @property
    def free_integers(self) -> set[str]:
        """Seeds and raw addresses, on which no choice of a configuration depends."""
        addresses = (name for name, value in self.launch.key.integers.items() if value >= MIN_ADDRESS)
        return {*self.data_integers, *addresses}


def _tests_position(test: Operation, flow: Dataflow) -> bool:
    """Return whether a comparison is of a position in a tile, as in `tl.where(offsets < n, x, 0)`."""
    behind = flow.upstream(test.operands, lambda value: not value.type.is_float)
    names = {value.producer.name for value in behind if value.producer}
    return "tt.make_range" in names and "tt.mulhiui" not in names  # Random numbers are made with the latter.


def record(call: TritonCall, key: CallKey, script: Script, with_contents: bool = True) -> Recording:
    """`with_contents` copies integer tensors from the GPU, since they may steer addresses and loops."""
    outline = call.on_meta(with_contents)
    pairs = zip(name_storages(outline.arguments), name_storages(call.arguments).values(), strict=False)
    buffers = {storage: buffer_of(name, tensor, with_contents) for storage, (name, tensor) in pairs}
    return Recording(_describe(call, key, script), outline, buffers)


def makes(call: TritonCall, launch: Launch) -> bool:
    """Whether a call is this launch. A seed or a raw address may differ between runs of a script."""
    if (
        call.name != launch.kernel
        or (key := key_of(call)).without_integers() != launch.key.without_integers()
    ):
        return False
    return key == launch.key or record(call, key, launch.script, with_contents=False).stands_for(launch.key)


def _describe(call: TritonCall, key: CallKey, script: Script) -> Launch:
    kernel, (arguments, _) = call.kernel, Launcher(call, {}).resolve(with_hooks=False)
    values, constants = plain(arguments), triton_api.constexpr_names(kernel)
    parameters = {name: values.pop(name) for name in kernel.arg_names if name in values}
    tunable = {*constants, *(name for config in call.listed for name in config)}
    frame = triton_api.launching_frame()
    return Launch(
        script=script,
        key=key,
        kernel=kernel.__name__,
        tensors=shapes_of(tensors_in(*arguments.values())),
        scalars=", ".join(f"{name}={value}" for name, value in parameters.items() if name not in constants),
        constants={name: value for name, value in parameters.items() if name in tunable},
        options=triton_api.default_options() | values,
        listed=call.listed,
        derived=(*sorted(derived_above[id(kernel)] & call.arguments.keys()), *call.heuristics),
        prunes=bool(call.autotuner and call.autotuner.early_config_prune),
        serving_obstacle="a library launches a binary that it has kept" if call.direct else "",
        details=TritonDetails(
            backend_options=triton_api.backend_options(),
            explicit_layouts=triton_api.is_gluon(kernel),
            dropped_options=DROPPED_OPTIONS if is_generated(kernel) else (),
            caller=_caller(frame) if frame else None,
            parameters=tuple(kernel.arg_names),
            grid_inputs={}
            if callable(call.grid) or call.direct or is_generated(kernel)
            else grid_inputs(call),
        ),
        outline=outline_of(call),
        family=family_of(call, key),
        sizes=sizes_of(call),
        source=f"{kernel.fn.__code__.co_filename}:{kernel.fn.__code__.co_firstlineno}",
    )


def _caller(frame: FrameType) -> Caller:
    code = frame.f_code
    arguments = list(map(frame.f_locals.get, argument_names(code)))
    return Caller(code.co_filename, code.co_qualname, frame.f_lineno, bool(nested_tensors(arguments)))


def buffer_of(name: str, tensor: Any, with_contents: bool) -> Buffer:
    storage = tensor.untyped_storage()
    buffer = Buffer(
        name,
        storage.nbytes(),
        element=element_name(tensor.dtype),
        row_elements=tensor.shape[-1] if tensor.dim() else 1,
    )
    is_data = tensor.is_floating_point() or buffer.size_bytes > MAX_INTEGER_BYTES
    if is_data or not with_contents or hasattr(storage, "not_computed"):
        return buffer
    contents = storage_bytes(tensor).cpu().numpy().copy()
    never_filled = hasattr(storage, "passed_to_skipped_launch") and not contents.any()
    return buffer if never_filled else replace(buffer, contents=contents)


def element_name(dtype: Any) -> str:
    """Return the name that the IR has for a dtype of torch's."""
    if dtype == torch.bool:
        return "i1"
    letters = "bf" if dtype == torch.bfloat16 else "f" if dtype.is_floating_point else "i"
    return f"{letters}{8 * dtype.itemsize}"
