"""`tuner moe`: tunes an engine's mixture-of-experts (MoE) kernel for one layer, and writes the engine's file.

The engine, vLLM or SGLang, reads the kernel's configuration from a JSON file that is named after the layer
and the GPU. The file has an entry for each of several token counts. An engine ships some such files, and has
a default for all other layers. The steps are:

1. Work out the file's name, and check that writing it cannot make the engine slower or lose measurements.
2. Tune `script.py`, which launches the engine's kernel, by one `tuner run` over all token counts.
3. Write the best configuration of each token count as its entry.
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from collectors.errors import InputError, ScriptError
from collectors.io.atomic_write import check_folder
from collectors.io.json_text import to_json
from collectors.io.specs import read_gpu
from collectors.process.worker import ForkServer
from collectors.worker_pool import WorkerPool
from hardware_specs import GpuSpec
from tuner.export.moe_engines import FOLDER_VARIABLES, InstalledEngine, find_engine
from tuner.export.moe_files import Entries, MoeFile, read_entries
from tuner.export.moe_folder import MoeFolder
from tuner.export.moe_gpu_names import name_of_device, name_of_spec
from tuner.moe.backend_choice import backend_choice
from tuner.moe.records import Entry, MoeRequest, MoeResult
from tuner.results import KernelResult, RunResult
from tuner.target import choose_target
from tuner.tuning.context import Observer
from tuner.tuning.request import RunRequest
from tuner.tuning.run import run

SCRIPT = Path(__file__).with_name("script.py")
TUNED_FUNCTION = "moe_layer"


def tune_moe(request: MoeRequest, observer: Observer, fork_server: ForkServer) -> MoeResult:
    """Tune the layer and write its files. Child processes come from `fork_server`, which the run ends."""
    engine = find_engine(request.engine)
    if not engine:
        raise InputError(
            f"{request.engine} is not installed, and it is its own kernel that is tuned. "
            f"Install tuner in the environment that has {request.engine}."
        )
    check_folder(request.out, "--out")
    file, gpu, predicted = _plan_file(request, fork_server)
    folder = MoeFolder(request.out, engine)
    shipped = _shipped_entries(engine, file, predicted)
    for relative_path in file.texts({}):
        folder.check_writable(relative_path, predicted)

    result, engine_defaults = _tune_script(request, engine, shipped, observer, fork_server)
    entries = _entries_of(result, request.token_counts)
    best_configs = {entry.tokens: entry.best.config for entry in entries if entry.best}
    paths = []
    if best_configs:
        predicted_for = result.gpu if predicted else None
        paths = folder.write(file.texts(best_configs), engine_defaults, predicted_for)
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
        warnings=(*warnings, *_notes_on_failures(result)),
        baseline="shipped" if shipped else "default",
        backend=backend_choice(engine.name, request.layer, gpu),
    )


def _plan_file(request: MoeRequest, fork_server: ForkServer) -> tuple[MoeFile, GpuSpec, bool]:
    """Return the file to write, its GPU, and whether it will hold predictions in place of measurements."""
    requested_gpu = read_gpu(request.gpu) if request.gpu else None
    first_device = request.devices[0] if request.devices else None
    machine = WorkerPool(first_device, fork_server=fork_server).machine()
    target = choose_target(machine, requested_gpu, request.budget, replaying=False)
    predicted = target.mode == "predicted"
    if machine.gpu_name and not (predicted and requested_gpu):
        device_name = name_of_device(request.engine, machine.gpu_name, machine.amd_board)
    else:
        device_name = name_of_spec(request.engine, target.gpu)
    return request.layer.file(request.engine, device_name, machine.triton_version), target.gpu, predicted


def _shipped_entries(engine: InstalledEngine, file: MoeFile, predicted: bool) -> Entries:
    """Return the entries that our file would displace. Raise InputError if they cannot be timed against."""
    shipped = engine.shipped_entries(file.path())
    # SGLang may have a separate file for the layer's second matrix product, the down projection.
    shipped_for_down = engine.shipped_entries(file.path(down=True)) if engine.name == "sglang" else {}
    ships = f"{engine.name} ships a measured file for this layer and GPU"
    if shipped and predicted:
        raise InputError(f"{ships}, and a prediction might be slower. Use that file, or tune on the GPU.")
    products_differ = bool(shipped_for_down) and shipped_for_down != shipped
    if products_differ or any(entry.get("USE_TMA") for entry in shipped.values()):
        raise InputError(
            f"{ships}, with USE_TMA or a second product of its own. We cannot time those: use it."
        )
    return shipped


def _tune_script(
    request: MoeRequest,
    engine: InstalledEngine,
    shipped: Entries,
    observer: Observer,
    fork_server: ForkServer,
) -> tuple[RunResult, Entries]:
    """Tune the layer. Also return the engine's defaults, which only a process that imports it can tell."""
    with TemporaryDirectory() as scratch:
        defaults_file = Path(scratch, "defaults.json")
        common_arguments = (
            engine.name,
            engine.version,
            to_json(request.layer),
            to_json(shipped),
            str(defaults_file),
        )
        run_request = RunRequest(
            constants_only=True,
            kernels_only=True,
            script=SCRIPT,
            argument_lists=tuple((*common_arguments, str(tokens)) for tokens in request.token_counts),
            kernel=TUNED_FUNCTION,
            budget=request.budget,
            time_limit_s=request.time_limit_s,
            gpu=request.gpu,
            devices=request.devices,
        )
        try:
            result = run(run_request, observer, fork_server)
        except ScriptError as error:
            # Keep the exception and drop its place: a line of our script means nothing to the user.
            cause = error.args[1].split(" raised ", 1)[-1]
            raise InputError(
                f"the MoE kernel of {engine.name} {engine.version} cannot be run: {cause}. "
                f"Check that {engine.name} imports, and is near a release in docs/reference/support.md."
            ) from None
        engine_defaults = read_entries(defaults_file) if defaults_file.exists() else {}
        return result, engine_defaults


def _token_count(call: KernelResult) -> int:
    """Return the number of tokens that a tuned call was for, which is the script's last argument."""
    return int(call.arguments[-1])


def _entries_of(result: RunResult, token_counts: Sequence[int]) -> tuple[Entry, ...]:
    calls_by_tokens = {_token_count(call): call for call in result.kernels}
    entries = []
    for tokens in token_counts:
        if call := calls_by_tokens.get(tokens):
            entry = Entry(tokens, default=call.baseline, best=call.best, measurements=call.measurements)
        else:
            entry = Entry(tokens, default=None, best=None, measurements=0)
        entries.append(entry)
    return tuple(entries)


def _notes_on_failures(result: RunResult) -> list[str]:
    """Give each reason for a missing time once, with the token counts that it concerns."""
    token_counts_by_note: dict[str, list[str]] = {}
    for call in result.kernels:
        if not (call.best and call.best.time_us):
            note = " ".join(call.notes)
            token_counts_by_note.setdefault(note, []).append(str(_token_count(call)))
    return [f"For {', '.join(counts)} tokens: {note}" for note, counts in token_counts_by_note.items()]
