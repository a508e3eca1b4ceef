"""Our use of Triton's private API, so that a new Triton can break only this file and `direct_launch.py`.

A wrapper is what a script calls: an autotuner, `triton.heuristics`, or the kernel itself, a `JITFunction`.
Each has a method `run`, which we replace to see its launches. The file has four parts: the driver, hooks on
wrappers, autotuners, and compiling.
"""

import contextlib
import copy
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from abc import ABC
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any, TypeAlias

import torch
import triton
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.language import constexpr, dtype
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITCallable, JITFunction, KernelInterface, TensorWrapper
from triton.tools import tensor_descriptor

from collectors.blame import foreign_code
from collectors.disasm.regions import MachineCodeError
from collectors.errors import DiskFault
from collectors.io.atomic_write import why_unwritable
from perfmodel.program import AccessLayout

__all__ = ["Autotuner", "GPUTarget", "Heuristics", "JITCallable", "JITFunction", "KernelInterface"]
__all__ += ["CompilationError", "OutOfResources", "TensorDescriptor", "TensorWrapper", "constexpr", "dtype"]

TritonConfig: TypeAlias = triton.Config
CompiledKernel: TypeAlias = triton.compiler.CompiledKernel
RunMethod = Callable[..., Any]
"""The `run` method of a kernel, of `triton.heuristics` or of an autotuner."""

VERSION: str = triton.__version__
REJECTIONS = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""The failures after which `triton.autotune` goes on to its next configuration."""
COMPILE_BYTES = 4 * 2**20
"""About the most that one compile writes."""
_ORIGINAL = "run_before_tuner"
"""The attribute in which a class keeps the `run` that we have replaced."""
_first_defined: dict[str, JITFunction] = {}
_run_kernel = getattr(JITFunction, _ORIGINAL, JITFunction.run)
"""Triton's own launch, whatever hooks are installed, even by another copy of this module."""

_index_kernel = inspect.unwrap(KernelInterface.__getitem__)

Hook = Callable[[RunMethod], RunMethod]
"""Takes a class's original `run`, and gives the method to put in its place."""


class TensorDescriptor(ABC):
    """Any host-side tensor descriptor. Triton has one class, and Gluon has unrelated ones for each vendor."""

    base: Any
    shape: Any
    strides: Any
    block_shape: Any

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        fields = getattr(other, "__dataclass_fields__", {})
        return {"base", "shape", "strides", "block_shape"} <= fields.keys()


# The driver.


def specialises_on_storage_size() -> bool:
    """Return whether Triton compiles another binary for a storage under 2 GB, as it does on AMD."""
    return bool(torch.version.hip)


def set_driver(driver: Any) -> None:
    triton.runtime.driver.set_active(driver)


def detach_from_gpu() -> None:
    """In a forked child, which must not call the real driver, keep compiling for the same target."""
    driver = triton.runtime.driver.active
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda device=0: 0


def pin_cache_folder() -> None:
    """Fix the folder of Triton's cache, so that processes share it. Inductor would move it mid-script."""
    os.environ.setdefault("TRITON_CACHE_DIR", triton.knobs.cache.dir)


def current_target() -> GPUTarget:
    return triton.runtime.driver.active.get_current_target()


def pin_target() -> None:
    """Ask the driver for its target now, so that forked children need not."""
    target = current_target()
    triton.runtime.driver.active.get_current_target = lambda: target


# Hooks on wrappers.


def replace_runs(on_kernel: Hook, on_heuristics: Hook, on_autotuner: Hook) -> None:
    """Replace the `run` of each kind of wrapper, and of present and future subclasses of the autotuner."""
    replace_run(JITFunction, on_kernel)
    replace_run(Heuristics, on_heuristics, with_subclasses=False)
    replace_run(Autotuner, on_autotuner)
    Autotuner.__init_subclass__ = classmethod(lambda subclass, **_: replace_run(subclass, on_autotuner))


def replace_run(kind: Any, replacement: Hook, with_subclasses: bool = True) -> None:
    """Replace a class's `run`, if it defines one. A later call replaces the hook, and does not add to it."""
    if "run" in vars(kind):
        original = vars(kind).get(_ORIGINAL, kind.run)
        setattr(kind, _ORIGINAL, original)
        kind.run = replacement(original)
    if with_subclasses:
        for subclass in kind.__subclasses__():
            replace_run(subclass, replacement)


def on_kernel_definition(callback: Callable[[], None]) -> None:
    """Call a function after each kernel is defined. It replaces any earlier function."""
    define = vars(JITFunction).get("init_before_tuner", JITFunction.__init__)

    def define_and_call(*args: Any, **kwargs: Any) -> None:
        define(*args, **kwargs)
        callback()

    JITFunction.init_before_tuner = define
    JITFunction.__init__ = define_and_call


def before_launches(callback: Callable[[], bool]) -> None:
    """Call a function at each `kernel[grid]`, until it returns True. It replaces any earlier function."""

    def call_and_index(kernel: KernelInterface, grid: Any) -> Any:
        if callback():
            KernelInterface.__getitem__ = _index_kernel
        return _index_kernel(kernel, grid)

    call_and_index.__wrapped__ = _index_kernel  # type: ignore[attr-defined]
    KernelInterface.__getitem__ = call_and_index


def launching_frame() -> FrameType | None:
    """Return the frame that holds the `kernel[grid](...)` in progress, above any wrappers."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code not in _index_kernel.__code__.co_consts:
        frame = frame.f_back
    return frame and frame.f_back


def innermost(wrapper: KernelInterface) -> JITFunction:
    """Return the kernel below any wrappers."""
    return wrapper if isinstance(wrapper, JITFunction) else innermost(wrapper.fn)


def python_function(kernel: Any) -> Any:
    """Return the plain function below a JIT function and any wrappers."""
    return kernel if isinstance(kernel, FunctionType) else python_function(kernel.fn)


def jit_options(function: Any) -> dict[str, Any]:
    """Return the keywords that `triton.jit` was given."""
    if not isinstance(function, JITFunction):
        return {}
    names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    return {name: getattr(function, name) for name in (*names, "launch_metadata")} | {"repr": function._repr}


def scope_of(kernel: JITFunction) -> dict[str, Any]:
    """Return the globals and the closure that a kernel's code can use."""
    return dict(kernel.get_capture_scope())


def place_of(kernel: JITFunction) -> tuple[str, int]:
    """Return the file and the line of a kernel's `def`."""
    decorator_lines = next(
        index for index, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def ")
    )
    return kernel.fn.__code__.co_filename, kernel.starting_line_number + decorator_lines


def matrix_descriptor(tensor: Any, shape: tuple[int, int], block: tuple[int, int]) -> Any:
    """Return a descriptor of the dense matrix that starts at a tensor's first element."""
    return tensor_descriptor.TensorDescriptor(tensor, list(shape), [shape[1], 1], list(block))


def rebased(descriptor: Any, tensor: Any) -> Any:
    """Return a descriptor's copy over a tensor that is like its own. This skips Triton's slow checks."""
    duplicate = object.__new__(type(descriptor))
    vars(duplicate).update(vars(descriptor), base=tensor)
    return duplicate


def named_arguments(
    wrapper: KernelInterface, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a call's positional and keyword arguments, all by name."""
    return {**dict(zip(wrapper.arg_names, args, strict=False)), **kwargs}


def unwrap(wrapper: KernelInterface) -> tuple[Any, dict[str, Any]]:
    """Return what lies below a wrapper and any `triton.heuristics` under it, and their functions."""
    if isinstance(wrapper, JITFunction):
        return wrapper, {}
    heuristics = dict(wrapper.values) if isinstance(wrapper, Heuristics) else {}
    inner = wrapper.fn
    while isinstance(inner, Heuristics) and type(inner).run is Heuristics.run:
        heuristics |= inner.values
        inner = inner.fn
    return inner, heuristics


def kind_of(wrapper: KernelInterface) -> str:
    """Return a wrapper's `CallKey.kind`."""
    if isinstance(wrapper, Autotuner):
        return "autotuner"
    return "heuristics" if isinstance(wrapper, Heuristics) else "kernel"


def unhooked_run(kernel: JITFunction) -> RunMethod:
    """Return a kernel's own `run`. A library's wrapper keeps its hooks, so that the call below it is seen."""
    return partial(_run_kernel, kernel) if isinstance(kernel, JITFunction) else kernel.run


def bind(kernel: JITFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a kernel's arguments in order, with defaults, and then the compiler's options.

    Raises TypeError.
    """
    options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
    with foreign_code:
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
    bound.apply_defaults()
    return {**bound.arguments, **options}


# Autotuners.


@foreign_code
def pruned_configs(autotuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[TritonConfig]:
    """Return the configurations that an autotuner would time for a call."""
    if len(autotuner.configs) == 1:
        return list(autotuner.configs)
    autotuner.nargs = dict(zip(autotuner.arg_names, args, strict=False))
    configs = list(autotuner.prune_configs(kwargs))
    autotuner.nargs = None
    return configs


def tuning_key(autotuner: Autotuner, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the key under which an autotuner keeps its choice for a call."""
    keys = autotuner.keys if len(autotuner.configs) > 1 else ()
    given = {name: value for name, value in arguments.items() if name in autotuner.arg_names}
    dtypes = (str(value.dtype) for value in given.values() if hasattr(value, "dtype"))
    return (*(given[name] for name in keys if name in given), *dtypes)


def tune_once(autotuner: Autotuner, key: tuple[Any, ...], tag: str, tune: Callable[[], None]) -> None:
    """Call `tune`, which notes a choice for `key`, unless `cache_results` has kept one under this `tag`."""

    def tune_and_note() -> None:
        tune()
        autotuner.configs_timings = {autotuner.cache[key]: [0.0]}

    if not autotuner.cache_results:
        tune()
    elif autotuner.check_disk_cache((*key, tag), autotuner.configs, tune_and_note):
        autotuner.cache[key] = autotuner.cache.pop((*key, tag))


def has_own_timer(autotuner: Autotuner) -> bool:
    """Return whether the script gave an autotuner a `do_bench`."""
    return autotuner._do_bench is not None


def bench(
    autotuner: Autotuner, config: TritonConfig, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> float:
    """Time a configuration by the autotuner's own `do_bench`, on the caller's tensors and with its hooks."""
    autotuner.nargs = dict(zip(autotuner.arg_names, args, strict=False))
    try:
        timings = autotuner._bench(*args, config=config, **kwargs)
    finally:
        autotuner.nargs = None
    return float(timings[0] if isinstance(timings, list | tuple) else timings)


def choices_of(autotuner: Autotuner) -> Any:
    """Return an autotuner's choices by `tuning_key`. A subclass's cache of another kind is left alone."""
    return autotuner.cache if type(autotuner.cache) is dict else vars(autotuner).setdefault("tuner_cache", {})


# Compiling.


@foreign_code
def cache_key(kernel: JITFunction) -> str:
    """Return Triton's own digest of a kernel's source, which includes line numbers."""
    return str(kernel.cache_key)


def specialisation(kernel: JITFunction) -> str:
    """Return, as text, what decides a kernel's binaries, beside its source and its arguments."""
    flags = [
        (parameter.annotation, parameter.do_not_specialize, parameter.do_not_specialize_on_alignment)
        for parameter in kernel.params
    ]
    return repr((flags, kernel.debug))


def is_gluon(kernel: JITFunction) -> bool:
    return bool(kernel.is_gluon())


def constexpr_names(kernel: JITFunction) -> list[str]:
    return [parameter.name for parameter in kernel.params if parameter.is_constexpr]


def defaults_of(kernel: JITFunction) -> dict[str, Any]:
    return {parameter.name: parameter.default for parameter in kernel.params if parameter.has_default}


def default_options() -> dict[str, int]:
    """Return the warps and the stages of a launch that names neither, on the current target."""
    options = triton.compiler.make_backend(current_target()).parse_options({})
    return {"num_warps": options.num_warps, "num_stages": options.num_stages}


def backend_options() -> tuple[str, ...]:
    """Return the other integer options that the current target's compiler takes."""
    if current_target().backend == "hip":
        return "waves_per_eu", "matrix_instr_nonkdim", "kpack"
    return "num_ctas", "maxnreg"


@foreign_code
def compile_kernel(kernel: JITFunction, arguments: dict[str, Any]) -> CompiledKernel:
    """Compile a kernel for some arguments.

    Each run of a script defines its kernels anew. The first stands for all, so that a binary is kept once.
    """
    identity = repr((cache_key(kernel), specialisation(kernel), getattr(kernel, "inductor_options", None)))
    kernel = _first_defined.setdefault(identity, kernel)
    with detect_disk_faults():
        return _run_kernel(kernel, grid=(1,), warmup=True, **arguments)


def compile_as_called(kernel: JITFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CompiledKernel:
    """Compile a kernel for the arguments of its `run`.

    Nothing is launched, so no `pre_run_hook` is called.
    """
    unhooked = copy.copy(kernel) if kernel.pre_run_hooks else kernel
    unhooked.pre_run_hooks = []
    return _run_kernel(unhooked, *args, **{**kwargs, "warmup": True})


@contextlib.contextmanager
def detect_disk_faults() -> Iterator[None]:
    """Raise DiskFault for a failure of Triton's cache or temporary files, which is not the kernel's."""
    cache_folder = triton.knobs.cache.dir
    try:
        yield
    except (OSError, PTXASError) as error:
        for folder, variable in ((cache_folder, "TRITON_CACHE_DIR"), (tempfile.gettempdir(), "TMPDIR")):
            if cause := why_unwritable(Path(folder), COMPILE_BYTES):
                cure = f"Free some space there, or set {variable} to a folder that you can write to."
                raise DiskFault(f"Triton cannot write in {folder}: {cause}. {cure}") from error
        raise
    except (json.JSONDecodeError, UnicodeDecodeError, MachineCodeError) as error:
        cure = "Move it aside, or set TRITON_CACHE_DIR to a new folder."
        raise DiskFault(f"Triton's cache in {cache_folder} is damaged. {cure}") from error


def build_launcher(compiled: CompiledKernel) -> None:
    """Put in the cache the C launcher that Triton may otherwise compile at a kernel's first launch."""
    if torch.version.cuda and current_target().backend == "cuda":
        # There may be no C compiler, no driver to link with, or only the fake one, which lacks its helpers.
        absent = OSError, RuntimeError, AssertionError, AttributeError, subprocess.SubprocessError
        with contextlib.suppress(*absent):
            triton.backends.nvidia.driver.CudaLauncher(compiled.src, compiled.metadata)


@foreign_code
def lower(
    kernel: JITFunction, arguments: dict[str, Any], as_run_time: Collection[str] = ()
) -> tuple[str, list[Any], tuple[AccessLayout | None, ...]]:
    """Run the front end. Return the IR, the names and values of its parameters, and its accesses' layouts.

    The layouts come from Triton's own coalescing pass, on a target with one warp. `as_run_time` names integer
    constants that are to stay parameters of the IR.
    """
    _, _, target, backend, binder = kernel.device_caches[triton.runtime.driver.active.get_current_device()]
    bound, specialization, options = binder(**arguments)
    options, signature, constants, attributes = kernel._pack_args(
        backend, arguments, bound, specialization, options
    )
    for name in as_run_time:
        signature[name] = "i32"
        constants.pop((kernel.arg_names.index(name),))
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = kernel.ASTSource(kernel, signature, constants, attributes).make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    values = [(name, item) for name in bound for item in _remaining(signature[name], bound[name])]

    def text_after(name: str, *steps: Callable[[Any], None]) -> str:
        manager = ir.pass_manager(context)
        for add_pass in steps:
            add_pass(manager)
        manager.run(module, name)
        return str(module)

    if is_gluon(kernel):  # Its source has chosen the layouts.
        text = text_after(
            "tuner_gluon",
            passes.gluon.add_inliner,
            passes.gluon.add_infer_coalesced_encodings,
            passes.gluon.add_resolve_auto_encodings,
            passes.gluon.add_canonicalizer,
            passes.common.add_cse,
            passes.common.add_symbol_dce,
        )
        return text, values, _layouts(text)
    # Not the backend's own list of passes: that would unroll loops and expand descriptors on some targets.
    text = text_after(
        "tuner_ttir",
        passes.common.add_inliner,
        getattr(passes.ttir, "add_rewrite_tensor_pointer", lambda manager: None),
        passes.common.add_canonicalizer,
        passes.ttir.add_combine,
        passes.common.add_cse,
        passes.ttir.add_triton_licm,
        passes.common.add_symbol_dce,
    )
    coalesced = text_after(
        "tuner_coalesce",
        lambda manager: passes.ttir.add_convert_to_ttgpuir(manager, "cuda:80", 1, 32, 1),
        passes.ttgpuir.add_coalesce,
    )
    return text, values, _layouts(coalesced)


def ir_with_names(
    kernel: JITFunction, arguments: dict[str, Any], as_run_time: Collection[str] = ()
) -> tuple[str, list[str]]:
    """Return a kernel's IR for some arguments, and the argument behind each of the IR's parameters."""
    text, values, _ = lower(kernel, arguments, as_run_time)
    return text, names_behind(values)


def names_behind(values: Sequence[tuple[str, Any]]) -> list[str]:
    """Return the argument behind each of the IR's parameters, given the names and values from `lower`."""
    names = []
    for name, value in values:
        names.append(name)
        if isinstance(value, TensorDescriptor):  # Its shape and its strides follow it.
            names += [name] * (2 * len(value.shape))
    return names


def _remaining(kinds: Any, values: Any) -> list[Any]:
    """Flatten one argument into the values that stay parameters of the IR, given their types."""
    if isinstance(kinds, tuple):
        return [item for kind, value in zip(kinds, values, strict=True) for item in _remaining(kind, value)]
    return [] if kinds == "constexpr" else [values]


def _layouts(coalesced: str) -> tuple[AccessLayout | None, ...]:
    """Read the fastest axis of each memory access, and the elements that a thread takes along it."""
    layouts = {}
    pattern = r"^(#\w+) = #ttg.blocked<\{sizePerThread = \[(.*?)\].*order = \[(\d+)"
    for name, sizes, axis in re.findall(pattern, coalesced, re.MULTILINE):
        layouts[name] = AccessLayout(int(axis), int(sizes.split(",")[int(axis)]))
    accesses = re.findall(r"\btt\.(?:load|store|atomic_rmw|atomic_cas) (.*)", coalesced)
    names = (re.search(r"!tt\.ptr<[^>]*>, (#\w+)>", access) for access in accesses)
    return tuple(layouts.get(name[1]) if name else None for name in names)
