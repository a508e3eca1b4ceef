"""`tuner moe`: from a layer to an engine's files, by one `tuner run` over all token counts."""

from pathlib import Path

from collectors.errors import InputError, ScriptError
from collectors.io.atomic_write import check_folder
from collectors.io.json_text import to_json
from collectors.io.specs import read_gpu
from collectors.process.worker import ForkServer
from collectors.process.worker_pool import WorkerPool
from tuner.commands.moe.installed import FOLDER_VARIABLES, InstalledEngine, find_engine
from tuner.commands.moe.output import check_replaceable, write_files
from tuner.commands.moe.records import Entry, MoeRequest, MoeResult
from tuner.commands.run.context import Observer
from tuner.commands.run.request import RunRequest
from tuner.commands.run.run import run
from tuner.export.moe_files import MoeFile, driver_name
from tuner.results import RunResult
from tuner.target import choose_target

SCRIPT, FUNCTION = Path(__file__).with_name("script.py"), "moe_layer"


def tune_moe(request: MoeRequest, observer: Observer, fork_server: ForkServer) -> MoeResult:
    """It ends `fork_server`."""
    engine = find_engine(request.engine)
    check_folder(request.out, "--out")
    file, predicted = _file_to_write(request, fork_server)
    for name in file.texts({}) if predicted else ():
        check_replaceable(request.out / name)
    result = _run(request, engine, observer, fork_server)
    kernels = {int(kernel.arguments[-1]): kernel for kernel in result.kernels}
    entries = tuple(
        Entry(tokens, kernel.baseline, kernel.best, kernel.measurements)
        if (kernel := kernels.get(tokens))
        else Entry(tokens, None, None, 0)
        for tokens in request.token_counts
    )
    configs = {entry.tokens: entry.best.config for entry in entries if entry.best}
    paths = write_files(
        request.out, file.texts(configs) if configs else {}, result.gpu if predicted else None
    )
    # The engines mark other functions for `torch.compile` as they are imported. None of those runs.
    warnings = [warning for warning in result.warnings if "torch.compile" not in warning]
    warnings += [*_notes(result), *(file.warnings(configs) if configs else ())]
    if configs and (shipped := engine.shipped(file)):
        warnings.append(f"This takes the place of the engine's own {shipped}, which was not compared.")
    return MoeResult(
        *(result.gpu, result.mode, engine.name, engine.version, request.layer, entries, paths),
        environment={FOLDER_VARIABLES[engine.name]: str(request.out.resolve())},
        warnings=tuple(warnings),
    )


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
    request: MoeRequest, engine: InstalledEngine, observer: Observer, fork_server: ForkServer
) -> RunResult:
    common = engine.name, engine.version, to_json(request.layer)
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
        return run(run_request, observer, fork_server)
    except ScriptError as error:
        cause = error.args[1].split(" raised ", 1)[-1]  # The line of our script means nothing to the user.
        raise InputError(
            f"the MoE kernel of {engine.name} {engine.version} cannot be run: {cause}. "
            f"Check that {engine.name} imports, and that docs/moe.md lists a release close to it."
        ) from None


def _notes(result: RunResult) -> list[str]:
    """What went wrong, once, with the token counts that it concerns."""
    counts: dict[str, list[str]] = {}
    for kernel in result.kernels:
        if not (kernel.best and kernel.best.time_us):
            counts.setdefault(" ".join(kernel.notes), []).append(kernel.arguments[-1])
    return [f"For {', '.join(tokens)} tokens: {note}" for note, tokens in counts.items()]
