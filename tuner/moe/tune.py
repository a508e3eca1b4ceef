"""`tuner moe`: from a layer to an engine's files, by one `tuner run` over all token counts."""

from pathlib import Path
from tempfile import TemporaryDirectory

from collectors.errors import InputError, ScriptError
from collectors.io.atomic_write import check_folder
from collectors.io.json_text import to_json
from collectors.io.specs import read_gpu
from collectors.process.worker import ForkServer
from collectors.process.worker_pool import WorkerPool
from tuner.export.moe_engines import FOLDER_VARIABLES, InstalledEngine, find_engine
from tuner.export.moe_files import Entries, MoeFile, driver_name, read_entries
from tuner.export.moe_folder import MoeFolder
from tuner.moe.records import Entry, MoeRequest, MoeResult
from tuner.results import RunResult
from tuner.target import choose_target
from tuner.tuning.context import Observer
from tuner.tuning.request import RunRequest
from tuner.tuning.run import run

SCRIPT, FUNCTION = Path(__file__).with_name("script.py"), "moe_layer"


def tune_moe(request: MoeRequest, observer: Observer, fork_server: ForkServer) -> MoeResult:
    """It ends `fork_server`."""
    if not (engine := find_engine(request.engine)):
        raise InputError(
            f"{request.engine} is not installed, and it is its own kernel that is tuned. "
            f"Install tuner in the environment that has {request.engine}."
        )
    check_folder(request.out, "--out")
    file, predicted = _file_to_write(request, fork_server)
    folder = MoeFolder(request.out, engine)
    shipped = _shipped_entries(engine, file, predicted)
    for name in file.texts({}):
        folder.check_writable(name, predicted)
    result, defaults = _run(request, engine, shipped, observer, fork_server)
    kernels = {int(kernel.arguments[-1]): kernel for kernel in result.kernels}
    entries = tuple(
        Entry(tokens, kernel.baseline, kernel.best, kernel.measurements)
        if (kernel := kernels.get(tokens))
        else Entry(tokens, None, None, 0)
        for tokens in request.token_counts
    )
    configs = {entry.tokens: entry.best.config for entry in entries if entry.best}
    paths = folder.write(file.texts(configs), defaults, result.gpu if predicted else None) if configs else []
    # The engines mark other functions for `torch.compile` as they are imported. None of those runs.
    warnings = [warning for warning in result.warnings if "torch.compile" not in warning]
    return MoeResult(
        gpu=result.gpu,
        mode=result.mode,
        engine=engine.name,
        engine_version=engine.version,
        layer=request.layer,
        entries=entries,
        files=tuple(map(str, paths)),
        environment={FOLDER_VARIABLES[engine.name]: str((request.out / file.subfolder).resolve())},
        warnings=(*warnings, *_notes(result)),
        baseline="shipped" if shipped else "default",
    )


def _shipped_entries(engine: InstalledEngine, file: MoeFile, predicted: bool) -> Entries:
    """Return the entries that our file would displace. Raise InputError if they cannot be timed."""
    shipped = engine.shipped_entries(file.path())
    second_product = engine.shipped_entries(file.path(down=True)) if engine.name == "sglang" else {}
    ships = f"{engine.name} ships a measured file for this layer and GPU"
    if shipped and predicted:
        raise InputError(f"{ships}, and a prediction might be slower. Use that file, or tune on the GPU.")
    if second_product not in ({}, shipped) or any(entry.get("USE_TMA") for entry in shipped.values()):
        raise InputError(
            f"{ships}, with USE_TMA or a second product of its own. We cannot time those: use it."
        )
    return shipped


def _file_to_write(request: MoeRequest, fork_server: ForkServer) -> tuple[MoeFile, bool]:
    """Also returns whether it will hold predictions."""
    requested_gpu = read_gpu(request.gpu) if request.gpu else None
    machine = WorkerPool(next(iter(request.devices), None), fork_server=fork_server).machine()
    target = choose_target(machine, requested_gpu, request.budget, replaying=False)
    predicted = target.mode == "predicted"
    local_name = None if predicted and requested_gpu else machine.gpu_name
    return request.layer.file(
        request.engine, local_name or driver_name(target.gpu), machine.triton_version
    ), predicted


def _run(
    request: MoeRequest,
    engine: InstalledEngine,
    shipped: Entries,
    observer: Observer,
    fork_server: ForkServer,
) -> tuple[RunResult, Entries]:
    """Tune the layer. Also return the engine's defaults, which only a process that imports it can tell."""
    with TemporaryDirectory() as scratch:
        defaults_file = Path(scratch, "defaults.json")
        common = engine.name, engine.version, to_json(request.layer), to_json(shipped), str(defaults_file)
        run_request = RunRequest(
            script=SCRIPT,
            argument_lists=tuple((*common, str(tokens)) for tokens in request.token_counts),
            kernel=FUNCTION,
            budget=request.budget,
            time_limit_s=request.time_limit_s,
            gpu=request.gpu,
            devices=request.devices,
        )
        try:
            result = run(run_request, observer, fork_server)
        except ScriptError as error:
            # The line of our script means nothing to the user.
            cause = error.args[1].split(" raised ", 1)[-1]
            raise InputError(
                f"the MoE kernel of {engine.name} {engine.version} cannot be run: {cause}. "
                f"Check that {engine.name} imports, and that docs/moe.md lists a release close to it."
            ) from None
        return result, read_entries(defaults_file) if defaults_file.exists() else {}


def _notes(result: RunResult) -> list[str]:
    """What went wrong, once, with the token counts that it concerns."""
    counts: dict[str, list[str]] = {}
    for kernel in result.kernels:
        if not (kernel.best and kernel.best.time_us):
            counts.setdefault(" ".join(kernel.notes), []).append(kernel.arguments[-1])
    return [f"For {', '.join(tokens)} tokens: {note}" for note, tokens in counts.items()]
