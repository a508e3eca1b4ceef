"""All our use of Triton's private API."""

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
from collections.abc import Callable, Iterator, Mapping, Sequence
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
_first_defined: dict[str, Any] = {}
_run_kernel = getattr(JITFunction, _ORIGINAL, JITFunction.run)
"""Whatever hooks are installed, even by another copy of this module."""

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
        return {"base", "shape", "strides", "block_shape"} <= getattr(
            other, "__dataclass_fields__", {}
        ).keys()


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
    """Inductor would move it partway through a script, and processes would no longer share their compiles."""
    os.environ.setdefault("TRITON_CACHE_DIR", triton.knobs.cache.dir)


def current_target() -> Any:
    return triton.runtime.driver.active.get_current_target()


def pin_target() -> None:
    """Ask the driver for its target now, so that forked children need not."""
    target = current_target()
    triton.runtime.driver.active.get_current_target = lambda: target


def replace_runs(on_kernel: Hook, on_heuristics: Hook, on_autotuner: Hook) -> None:
    """Libraries subclass the autotuner and override `run`, so present and future subclasses are hooked."""
    replace_run(JITFunction, on_kernel)
    replace_run(Heuristics, on_heuristics, with_subclasses=False)
    replace_run(Autotuner, on_autotuner)
    Autotuner.__init_subclass__ = classmethod(lambda subclass, **_: replace_run(subclass, on_autotuner))


def replace_run(kind: Any, replacement: Hook, with_subclasses: bool = True) -> None:
    if "run" in vars(kind):
        setattr(kind, _ORIGINAL, original := vars(kind).get(_ORIGINAL, kind.run))
        kind.run = replacement(original)
    for subclass in kind.__subclasses__() if with_subclasses else ():
        replace_run(subclass, replacement)


def on_kernel_definition(callback: Callable[[], None]) -> None:
    """It replaces any earlier one."""
    define = vars(JITFunction).get("init_before_tuner", JITFunction.__init__)

    def define_and_call(*args: Any, **kwargs: Any) -> None:
        define(*args, **kwargs)
        callback()

    JITFunction.init_before_tuner, JITFunction.__init__ = define, define_and_call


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


def innermost(wrapper: Any) -> Any:
    """The `JITFunction` below any wrappers."""
    return wrapper if isinstance(wrapper, JITFunction) else innermost(wrapper.fn)


def python_function(kernel: Any) -> Any:
    """The plain function below a JIT function and any wrappers."""
    return kernel if isinstance(kernel, FunctionType) else python_function(kernel.fn)


def jit_options(function: Any) -> dict[str, Any]:
    """The keywords that `triton.jit` was given."""
    if not isinstance(function, JITFunction):
        return {}
    names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    return {name: getattr(function, name) for name in (*names, "launch_metadata")} | {"repr": function._repr}


def named_arguments(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**dict(zip(wrapper.arg_names, args, strict=False)), **kwargs}


def unwrap(wrapper: Any) -> tuple[Any, dict[str, Any]]:
    """What lies below a wrapper and any `triton.heuristics` under it, and all their functions in order."""
    if isinstance(wrapper, JITFunction):
        return wrapper, {}
    heuristics, inner = dict(wrapper.values if isinstance(wrapper, Heuristics) else {}), wrapper.fn
    while isinstance(inner, Heuristics) and type(inner).run is Heuristics.run:
        heuristics, inner = heuristics | inner.values, inner.fn
    return inner, heuristics


def kind_of(wrapper: Any) -> str:
    kinds = {"autotuner": Autotuner, "heuristics": Heuristics, "kernel": object}
    return next(name for name, kind in kinds.items() if isinstance(wrapper, kind))


def unhooked_run(kernel: Any) -> Any:
    """A kernel's own `run`. A library's wrapper keeps its hooks, so that the call below it is seen."""
    return partial(_run_kernel, kernel) if isinstance(kernel, JITFunction) else kernel.run


def bind(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A kernel's arguments in order, with defaults, and then the compiler's options. Raises TypeError."""
    options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
    with foreign_code:
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
    bound.apply_defaults()
    return {**bound.arguments, **options}


@foreign_code
def pruned_configs(autotuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if len(autotuner.configs) == 1:
        return list(autotuner.configs)
    autotuner.nargs = dict(zip(autotuner.arg_names, args, strict=False))
    configs, autotuner.nargs = list(autotuner.prune_configs(kwargs)), None
    return configs


def tuning_key(autotuner: Any, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    """What an autotuner keeps its choice under."""
    keys = autotuner.keys if len(autotuner.configs) > 1 else ()
    given = {name: value for name, value in arguments.items() if name in autotuner.arg_names}
    dtypes = (str(value.dtype) for value in given.values() if hasattr(value, "dtype"))
    return (*(given[name] for name in keys if name in given), *dtypes)


def tune_once(autotuner: Any, key: tuple[Any, ...], tag: str, tune: Callable[[], None]) -> None:
    """Call `tune`, which notes a choice for `key`, unless `cache_results` has kept one under this `tag`."""

    def tune_and_note() -> None:
        tune()
        autotuner.configs_timings = {autotuner.cache[key]: [0.0]}

    if not autotuner.cache_results:
        tune()
    elif autotuner.check_disk_cache((*key, tag), autotuner.configs, tune_and_note):
        autotuner.cache[key] = autotuner.cache.pop((*key, tag))


def has_own_timer(autotuner: Any) -> bool:
    return autotuner._do_bench is not None


def bench(autotuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
    """By the autotuner's own `do_bench`, on the caller's tensors and with its hooks."""
    autotuner.nargs = dict(zip(autotuner.arg_names, args, strict=False))
    try:
        timings = autotuner._bench(*args, config=config, **kwargs)
    finally:
        autotuner.nargs = None
    return float(timings[0] if isinstance(timings, list | tuple) else timings)


def choices_of(autotuner: Any) -> Any:
    """Its `triton.Config` for each `tuning_key`. A subclass's cache of another kind is left alone."""
    return autotuner.cache if type(autotuner.cache) is dict else vars(autotuner).setdefault("tuner_cache", {})


@foreign_code
def cache_key(kernel: Any) -> str:
    """Triton's own digest of a kernel's source, which includes line numbers."""
    return str(kernel.cache_key)


def specialisation(kernel: Any) -> str:
    """What decides a kernel's binaries, beside its source and its arguments."""
    flags = [
        (own.annotation, own.do_not_specialize, own.do_not_specialize_on_alignment) for own in kernel.params
    ]
    return repr((flags, kernel.debug))


def is_gluon(kernel: Any) -> bool:
    return bool(kernel.is_gluon())


def constexpr_names(kernel: Any) -> list[str]:
    return [parameter.name for parameter in kernel.params if parameter.is_constexpr]


def defaults_of(kernel: Any) -> dict[str, Any]:
    return {parameter.name: parameter.default for parameter in kernel.params if parameter.has_default}


def default_options() -> dict[str, int]:
    options = triton.compiler.make_backend(current_target()).parse_options({})
    return {"num_warps": options.num_warps, "num_stages": options.num_stages}


def backend_options() -> tuple[str, ...]:
    amd = current_target().backend == "hip"
    return ("waves_per_eu", "matrix_instr_nonkdim", "kpack") if amd else ("num_ctas", "maxnreg")


@foreign_code
def compile_kernel(kernel: Any, arguments: dict[str, Any]) -> Any:
    """Each run of a script defines its kernels anew. The first stands for all, so a binary is kept once."""
    identity = repr((cache_key(kernel), specialisation(kernel), getattr(kernel, "inductor_options", None)))
    kernel = _first_defined.setdefault(identity, kernel)
    with detect_disk_faults():
        return _run_kernel(kernel, grid=(1,), warmup=True, **arguments)


def compile_as_called(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For the arguments of `run`. Nothing is launched, so no `pre_run_hook` is called."""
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


def build_launcher(compiled: Any) -> None:
    """Triton may compile a C launcher at a kernel's first launch. Have it in the cache by then."""
    if torch.version.cuda and current_target().backend == "cuda":
        # There may be no C compiler, no driver to link with, or only the fake one, which lacks its helpers.
        absent = OSError, RuntimeError, AssertionError, AttributeError, subprocess.SubprocessError
        with contextlib.suppress(*absent):
            triton.backends.nvidia.driver.CudaLauncher(compiled.src, compiled.metadata)


@foreign_code
def lower(kernel: Any, arguments: dict[str, Any]) -> tuple[str, list[Any], tuple[AccessLayout | None, ...]]:
    """A kernel's Triton IR, the names and values of its parameters, and the layouts of its accesses."""
    _, _, target, backend, binder = kernel.device_caches[triton.runtime.driver.active.get_current_device()]
    bound, specialization, options = binder(**arguments)
    options, signature, constants, attributes = kernel._pack_args(
        backend, arguments, bound, specialization, options
    )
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


def ir_with_names(kernel: JITFunction, arguments: dict[str, Any]) -> tuple[str, list[str]]:
    """Return a kernel's IR for some arguments, and the argument behind each of the IR's parameters."""
    text, values, _ = lower(kernel, arguments)
    names = []
    for name, value in values:
        names.append(name)
        if isinstance(value, TensorDescriptor):  # Its shape and its strides follow it.
            names += [name] * (2 * len(value.shape))
    return text, names


def _remaining(kinds: Any, values: Any) -> list[Any]:
    if isinstance(kinds, tuple):
        return [item for kind, value in zip(kinds, values, strict=True) for item in _remaining(kind, value)]
    return [] if kinds == "constexpr" else [values]


def _layouts(coalesced: str) -> tuple[AccessLayout | None, ...]:
    layouts = {}
    pattern = r"^(#\w+) = #ttg.blocked<\{sizePerThread = \[(.*?)\].*order = \[(\d+)"
    for name, sizes, axis in re.findall(pattern, coalesced, re.MULTILINE):
        layouts[name] = AccessLayout(int(axis), int(sizes.split(",")[int(axis)]))
    accesses = re.findall(r"\btt\.(?:load|store|atomic_rmw|atomic_cas) (.*)", coalesced)
    names = (re.search(r"!tt\.ptr<[^>]*>, (#\w+)>", access) for access in accesses)
    return tuple(layouts.get(name[1]) if name else None for name in names)
