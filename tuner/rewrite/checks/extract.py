"""Runs a script, and lifts one of its kernel launches out as an `Extraction`, for `tuner optimize`.

An extraction is a module with a function that makes the launch (see `lifting.py`), together with "cases". A
case describes the arguments of one call that the script made from that statement. This runs in a child
process, since it runs the user's script. With no GPU, the script's kernels are skipped.
"""

import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType

import numpy as np
import torch

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import makes
from collectors.capture.extracted_call import Integers
from collectors.capture.ranks import run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.errors import InputError, RunError
from collectors.records.extraction import (
    Argument,
    CallArguments,
    Extraction,
    TensorSpec,
    describe,
    tensor_specs,
)
from collectors.records.launch import Launch
from collectors.runtime import triton_api
from collectors.runtime.buffers import MAX_INTEGER_BYTES
from collectors.runtime.torch_api import storage_id, without_modes
from tuner.rewrite.checks.lifting import LiftedLaunch, lift_launch

MAX_CASES = 4


def extract(launch: Launch, contents_file: str, on_gpu: bool) -> Extraction:
    """Run a launch's script and return the extraction. Its integer tensors are saved in `contents_file`."""
    recorder = _CaseRecorder(launch)
    errors: list[InputError] = []

    def on_launch(call: TritonCall, proceed: Callable[[], object]) -> object:
        if call.name == launch.kernel and (frame := triton_api.launching_frame()):
            try:
                with without_modes():
                    recorder.record(call, frame)
            except InputError as error:  # It is raised later, so that the script's handlers do not catch it.
                errors.append(error)
        return proceed() if on_gpu else None

    intercept_launches(on_launch)
    run_ranks_here(on_gpu)
    with suppress(ScriptFailed):
        run_script(launch.script)
    if errors:
        raise errors[0]
    return recorder.finish(contents_file)


class _CaseRecorder:
    """A collector of the calls that a script makes from one launch statement."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._lifted: LiftedLaunch | None = None
        self._import_folder = ""
        self._timed_case: CallArguments | None = None
        """The call that `launch` describes."""
        self._cases_by_description: dict[str, CallArguments] = {}
        self._integers_by_name: dict[str, Integers] = {}

    def record(self, call: TritonCall, frame: FrameType) -> None:
        """Note a launch of the kernel, if the frame makes it from the statement in question."""
        caller = self._launch.details.caller
        if not caller or frame.f_code.co_filename != caller.file or frame.f_lineno != caller.line:
            return
        if not self._lifted:
            self._lifted = lift_launch(call, frame)
            script = self._launch.script
            self._import_folder = os.getcwd() if script.module else str(Path(script.path).parent)
        is_timed_call = not self._timed_case and makes(call, self._launch)
        if not is_timed_call and len(self._cases_by_description) >= MAX_CASES:
            return
        values = {
            name: eval(expression, frame.f_globals, frame.f_locals)
            for name, expression in self._lifted.parameters.items()
        }
        case = self._case_of(values)
        if is_timed_call:
            self._timed_case = case
        self._cases_by_description.setdefault(describe(case), case)

    def finish(self, contents_file: str) -> Extraction:
        """Save the integers of the cases that are kept, and return the extraction."""
        lifted = self._lifted
        if not (lifted and self._timed_case):
            raise RunError(f"the script did not launch {self._launch.kernel} again. It must, on every run.")
        self._cases_by_description.pop(describe(self._timed_case), None)
        cases = (self._timed_case, *self._cases_by_description.values())[:MAX_CASES]
        used_names = {spec.contents for case in cases for spec in tensor_specs(case)}
        integers = {name: values for name, values in self._integers_by_name.items() if name in used_names}
        np.savez(contents_file, **integers)  # type: ignore[arg-type]
        return Extraction(
            kernel=self._launch.kernel,
            function=lifted.function,
            source=lifted.source,
            cases=cases,
            file=lifted.file,
            statement=lifted.statement,
            call=f"{lifted.function}({', '.join(lifted.parameters.values())})",
            moved=lifted.moved,
            script=self._launch.script.path,
            import_folder=self._import_folder,
            contents_file=contents_file,
            imported=_imported_paths(),
        )

    def _case_of(self, values: Mapping[str, object]) -> CallArguments:
        storage_numbers: dict[int, int] = {}
        arguments = []
        for name, value in values.items():
            if isinstance(value, torch.dtype):
                arguments.append(Argument(name, dtype=_dtype_name(value)))
            elif torch.is_tensor(value):
                number = storage_numbers.setdefault(storage_id(value), len(storage_numbers))
                arguments.append(Argument(name, tensor=self._spec_of(value, number)))
            else:
                arguments.append(Argument(name, value=value))
        return tuple(arguments)

    def _spec_of(self, tensor: torch.Tensor, storage_number: int) -> TensorSpec:
        return TensorSpec(
            dtype=_dtype_name(tensor.dtype),
            shape=tuple(tensor.shape),
            strides=tensor.stride(),
            offset=tensor.storage_offset(),
            storage=storage_number,
            contents=self._keep_integers(tensor),
        )

    def _keep_integers(self, tensor: torch.Tensor) -> str:
        """Copy an integer tensor's values, and return the name that they are kept under, or else ""."""
        is_from_skipped_kernel = hasattr(tensor.untyped_storage(), "not_computed")
        if tensor.is_floating_point() or is_from_skipped_kernel or not 0 < tensor.nbytes <= MAX_INTEGER_BYTES:
            return ""
        name = f"tensor_{len(self._integers_by_name)}"
        self._integers_by_name[name] = tensor.cpu().numpy().copy()
        return name


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _imported_paths() -> tuple[str, ...]:
    """Return each imported package's folder and each other module's file, unless it is installed.

    The sandbox in which rewrites run is allowed to read these.
    """
    install_folders = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    files = set()
    for name, module in list(sys.modules.items()):
        if name == "__main__" or not isinstance(module, ModuleType):
            continue
        file = vars(module).get("__file__")
        if isinstance(file, str) and os.path.isabs(file) and not file.startswith(install_folders):
            files.add(Path(file))
    package_folders = {file.parent for file in files if file.name == "__init__.py"}
    outermost = [path for path in files | package_folders if package_folders.isdisjoint(path.parents)]
    return tuple(map(str, sorted(outermost)))
