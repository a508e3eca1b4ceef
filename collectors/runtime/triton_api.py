"""All our use of Triton's private API."""

import contextlib
import copy
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction, KernelInterface, TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from collectors.disasm.cubin import read_cubin
from collectors.disasm.regions import MachineCodeError
from collectors.errors import DiskFault
from collectors.io.atomic_write import why_unwritable
from collectors.launch import CONFIG_KEYWORDS, Config
from hardware_specs import GpuSpec
from perfmodel.lowering.matrix import capability
from perfmodel.program import AccessLayout

__all__ = ["Autotuner", "Heuristics", "JITFunction", "KernelInterface"]
__all__ += ["OutOfResources", "TensorDescriptor", "TensorWrapper"]

VERSION: str = triton.__version__
REJECTIONS = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""The failures after which `triton.autotune` goes on to its next configuration."""
COMPILE_BYTES = 4 * 2**20
"""About the most that one compile writes."""
_ORIGINAL = "run_before_tuner"
run_kernel = getattr(JITFunction, _ORIGINAL, JITFunction.run)
"""Whatever hooks are installed, even by another copy of this module."""

Hook = Callable[[Any], Any]
"""Takes a class's original `run`, and gives the method to put in its place."""


class FakeDriver:
    """Enough of a driver to compile for a GPU that is absent."""

    def __init__(self, gpu: GpuSpec) -> None:
        nvidia = gpu.vendor == "nvidia"
        architecture = capability(gpu) if nvidia else gpu.target
        self._target = GPUTarget("cuda" if nvidia else "hip", architecture, gpu.warp_size)
        properties = {
            "max_shared_mem": gpu.max_shared_bytes_per_block,
            "max_num_regs": gpu.registers_per_sm,
            "multiprocessor_count": gpu.sm_count,
            "warpSize": gpu.warp_size,
            "sm_clock_rate": int(gpu.clock_mhz * 1000),
            "max_threads_per_sm": gpu.max_warps_per_sm * gpu.warp_size,
            "arch": gpu.target,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda device=0: properties,
            load_binary=lambda name, binary, *_: (1, 1, *_registers(binary, gpu), gpu.max_threads_per_block),
        )

    def launcher_cls(self, *_: Any) -> Callable[..., None]:
        return lambda *_: None

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: None) -> None:
        pass


def _registers(binary: bytes, gpu: GpuSpec) -> tuple[int, int]:
    """In use, and spilled. An AMD binary is not read, and is said to use half of the most."""
    if gpu.vendor != "nvidia":
        return gpu.max_registers_per_thread // 2, 0
    registers, spill_bytes, _ = read_cubin(binary, capability(gpu))
    return registers, spill_bytes // 4


def use_fake_driver(gpu: GpuSpec) -> None:
    triton.runtime.driver.set_active(FakeDriver(gpu))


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
    replace_run(Heuristics, on_heuristics)
    replace_run(Autotuner, on_autotuner)
    Autotuner.__init_subclass__ = classmethod(lambda subclass, **_: replace_run(subclass, on_autotuner))


def replace_run(kind: Any, replacement: Hook) -> None:
    if "run" in vars(kind):
        setattr(kind, _ORIGINAL, original := vars(kind).get(_ORIGINAL, kind.run))
        kind.run = replacement(original)
    for subclass in kind.__subclasses__():
        replace_run(subclass, replacement)


def innermost(wrapper: Any) -> Any:
    """The `JITFunction` below any wrappers."""
    return wrapper if isinstance(wrapper, JITFunction) else innermost(wrapper.fn)


def named_arguments(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**dict(zip(wrapper.arg_names, args, strict=False)), **kwargs}


def run_with(autotuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Launch as an autotuner does once it has chosen."""
    autotuner.best_config, settings = config, config.all_kwargs()
    if config.pre_hook:
        config.pre_hook(named_arguments(autotuner, args, kwargs) | settings)
    return autotuner.fn.run(*args, **kwargs, **settings)


def pruned_configs(autotuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if len(autotuner.configs) == 1:
        return list(autotuner.configs)
    autotuner.nargs = dict(zip(autotuner.arg_names, args, strict=False))
    return list(autotuner.prune_configs(kwargs))


def listed_config(autotuner: Any, config: Config) -> Any:
    """A `triton.Config` with these values, and the hook of the listed one that is most like it."""

    def differences(listed: Any) -> int:
        return sum(config.get(name, value) != value for name, value in listed.all_kwargs().items())

    return changed_config(min(autotuner.configs, key=differences), {"maxnreg": 0, **config})


def changed_config(listed: Any, config: Config) -> Any:
    """A copy of a `triton.Config`, with other values."""
    changed = copy.copy(listed)
    changed.kwargs = dict(listed.kwargs)
    for name, value in config.items():
        if name in CONFIG_KEYWORDS:
            setattr(changed, name, (value or None) if name == "maxnreg" else value)
        else:
            changed.kwargs[name] = value
    return changed


def source_digest(kernel: Any) -> str:
    return str(kernel.cache_key)


def source_place(kernel: Any) -> str:
    return f"{kernel.fn.__code__.co_filename}:{kernel.fn.__code__.co_firstlineno}"


def constant_names(kernel: Any) -> list[str]:
    return [parameter.name for parameter in kernel.params if parameter.is_constexpr]


def default_options() -> dict[str, int]:
    options = triton.compiler.make_backend(current_target()).parse_options({})
    return {"num_warps": options.num_warps, "num_stages": options.num_stages}


def backend_options() -> tuple[str, ...]:
    amd = current_target().backend == "hip"
    return ("waves_per_eu", "matrix_instr_nonkdim", "kpack") if amd else ("num_ctas", "maxnreg")


def compile_kernel(kernel: Any, arguments: dict[str, Any]) -> Any:
    with detect_disk_faults():
        return run_kernel(kernel, grid=(1,), warmup=True, **arguments)


@contextlib.contextmanager
def detect_disk_faults() -> Iterator[None]:
    """Tells the faults of Triton's cache and temporary files from those of a kernel."""
    cache = triton.knobs.cache.dir
    try:
        yield
    except (OSError, PTXASError) as error:
        for folder, variable in ((cache, "TRITON_CACHE_DIR"), (tempfile.gettempdir(), "TMPDIR")):
            if cause := why_unwritable(Path(folder), COMPILE_BYTES):
                cure = f"Free some space there, or set {variable} to a folder that you can write to."
                raise DiskFault(f"Triton cannot write in {folder}: {cause}. {cure}") from error
        raise
    except (json.JSONDecodeError, UnicodeDecodeError, MachineCodeError) as error:
        cure = "Move it aside, or set TRITON_CACHE_DIR to a new folder."
        raise DiskFault(f"Triton's cache in {cache} is damaged. {cure}") from error


def build_launcher(compiled: Any) -> None:
    """Triton may compile a C launcher at a kernel's first launch. Have it in the cache by then."""
    if torch.version.cuda and current_target().backend == "cuda":
        with contextlib.suppress(Exception):  # There may be no driver to link with.
            triton.backends.nvidia.driver.CudaLauncher(compiled.src, compiled.metadata)


def prepare_launch(kernel: Any, arguments: dict[str, Any], grid: tuple[int, ...]) -> Callable[[], None]:
    """Load the binary and return a launcher with little host work, so that the host stays ahead."""
    runner = compile_kernel(kernel, arguments)[grid]
    values = [arguments[name] for name in kernel.arg_names]
    return lambda: runner(*values)


def lower(kernel: Any, arguments: dict[str, Any]) -> tuple[str, list[Any], tuple[AccessLayout | None, ...]]:
    """Return a kernel's Triton IR, the arguments that it still takes, and the layouts of its accesses."""
    _, _, target, backend, binder = kernel.device_caches[triton.runtime.driver.active.get_current_device()]
    bound, specialization, options = binder(**arguments)
    options, signature, constants, attributes = kernel._pack_args(
        backend, arguments, bound, specialization, options
    )
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ASTSource(kernel, signature, constants, attributes).make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    # Not the backend's own list of passes: that would unroll loops and expand descriptors on some targets.
    manager = ir.pass_manager(context)
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.common.add_cse(manager)
    passes.ttir.add_triton_licm(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "tuner_ttir")
    text = str(module)
    manager = ir.pass_manager(context)
    passes.ttir.add_convert_to_ttgpuir(manager, "cuda:80", 1, 32, 1)
    passes.ttgpuir.add_coalesce(manager)
    manager.run(module, "tuner_coalesce")
    return text, _remaining(tuple(signature.values()), tuple(bound.values())), _layouts(str(module))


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
