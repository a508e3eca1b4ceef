"""The commands that make datasets and models: `collect`, `import`, `train`, `evaluate` and `calibrate`.

A dataset is a folder of rows, each one configuration of a kernel with its time. The corpus is the built-in
set of kernels, whose rows ship with the package. The surrogate is the learned model that forecasts a kernel's
time, and a spec is the data file that describes a GPU. Anything heavy is imported inside a command.
"""

import math
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from collectors.errors import RunError
from collectors.io.atomic_write import check_writable
from surrogate.llm.settings import LlmSettings
from tuner.cli import next_steps
from tuner.cli.llm_options import with_llm_options
from tuner.cli.options import Arguments, Devices, Json, KernelName, Ray, SpaceValues, parse_devices
from tuner.cli.output import finish, open_terminal, tell

SWITCH_INTERVAL_S = 0.0005
"""How often Python switches threads in a sweep. The thread that feeds the GPU must not wait for others."""
DEFAULT_SPEC_FILE = Path("calibrated.toml")

Datasets = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[DATASET]...", help="Datasets to use beside the built-in measurements."),
]
Questions = Annotated[int, typer.Option(min=4, help="With --llm, how many questions to score it on.")]
WithCorpus = Annotated[
    bool, typer.Option(help="Whether to use the built-in measurements. By default they are.")
]
Specs = Annotated[
    list[str] | None,
    typer.Option("--gpu", metavar="SPEC.toml", help="The spec of a dataset's GPU that is not built in."),
]


def collect(
    *,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="The dataset to add to. Nothing in it is measured again.")
    ],
    script: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SCRIPT]", help="A script, which is executed. Default: the built-in kernels."
        ),
    ] = None,
    arguments: Arguments = None,
    kernel: KernelName = None,
    space: SpaceValues = None,
    family: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Measure only this family of the built-in kernels."),
    ] = None,
    configs: Annotated[int, typer.Option(min=1, help="The most configurations for each kernel.")] = 300,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="The time for all kernels together.")
    ] = None,
    compile_for: Annotated[
        str | None, typer.Option(metavar="GPU", help="Only compile, for this GPU. That needs no GPU.")
    ] = None,
    transformed: Annotated[
        bool, typer.Option("--transformed", help="Give each configuration a transformation of the code.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The seed for sampling configurations.")] = 0,
    devices: Devices = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Measure many configurations, as data for training.

    It measures a script's kernels, or else the built-in ones. Run it again to add more rows.

    For example:
      tuner collect norm.py --out my-data
    """
    from tuner.commands.collect.collect import collect as collect_locally
    from tuner.commands.collect.on_cluster import collect_on_cluster
    from tuner.commands.collect.request import CollectRequest
    from tuner.space.overrides import parse_overrides

    request = CollectRequest(
        out=out,
        script=script,
        arguments=tuple(arguments or ()),
        kernel=kernel,
        families=tuple(family or ()),
        overrides=parse_overrides(space or ()),
        configs=configs,
        time_limit_s=time_limit or math.inf,
        compile_for=compile_for,
        transformed=transformed,
        seed=seed,
        devices=parse_devices(devices),
    )
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    try:
        result = collect_on_cluster(request, ray, tell) if ray else collect_locally(request, tell)
    except KeyboardInterrupt:
        raise RunError("interrupted. What was measured is saved; the same command resumes.") from None
    earlier_note = f", which had {result.earlier_rows:,}" if result.earlier_rows else ""
    open_terminal(as_json).print(f"Added {result.rows:,} rows to {out}{earlier_note}.")
    steps = next_steps.after_collecting(out, result.complete)
    finish(result, as_json, steps, succeeded=result.rows + result.earlier_rows > 0)


def import_files(
    *,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="From Kernel Tuner, T4, triton-dejavu or PipeWeave."),
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The dataset to add them to.")],
    gpu: Annotated[
        str | None, typer.Option(help="The GPU that was measured. Default: what each file says.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Add other tools' measurements to a dataset.

    It recognises the format of each file.

    For example:
      tuner import cache.json --out my-data
    """
    from tuner.commands.collect import datasets

    summaries = datasets.import_files(files, out, gpu, tell)
    terminal = open_terminal(as_json)
    for summary in summaries:
        usable = f"{summary.with_model_inputs:,} of which can train a model"
        terminal.print(f"{summary.file}: {summary.rows:,} rows from the {summary.gpu}, {usable}.")
    finish(
        {"dataset": str(out), "files": summaries}, as_json, next_steps.after_collecting(out, is_complete=True)
    )


def train(
    *,
    out: Annotated[Path, typer.Option(metavar="MODEL.zip", help="The file to write, for --model.")],
    datasets: Datasets = None,
    corpus: WithCorpus = True,
    specs: Specs = None,
    llm: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Fine-tune this Hugging Face model instead. Then --out is a folder."
        ),
    ] = None,
    supervised: Annotated[int, typer.Option(min=1, help="With --llm, the questions to learn from.")] = 1200,
    reinforced: Annotated[
        int, typer.Option(min=0, help="With --llm, the questions for reinforcement learning.")
    ] = 360,
    questions: Questions = 240,
    as_json: Json = False,
) -> None:
    """Train the predictor on datasets.

    The same rows always give the same file.

    For example:
      tuner train my-data --out model.zip
    """
    from surrogate.model import storage
    from surrogate.model.trees import import_xgboost
    from surrogate.training.train import train as train_model
    from tuner.commands.collect.datasets import load_samples

    # Reading the samples is slow, so it waits until all that can fail quickly has been checked.
    read_samples = partial(load_samples, datasets or (), corpus, specs or (), tell)
    if llm:
        from tuner.cli import language_model

        counts = language_model.QuestionCounts(supervised=supervised, reinforced=reinforced, scored=questions)
        language_model.train(llm, read_samples, counts, out, as_json)
        return
    check_writable(out, "--out")
    import_xgboost()
    model = train_model(read_samples(with_cuda=True), tell)
    storage.save_model(model, out)
    gpu_names = [gpu.name for gpu in model.reach.measured]
    open_terminal(as_json).print(f"Wrote {out}, from measurements on: {', '.join(gpu_names)}.")
    finish({"model": str(out), "gpus": gpu_names}, as_json, next_steps.after_train(out))


@with_llm_options(without="surrogate")
def evaluate(
    *,
    datasets: Datasets = None,
    corpus: WithCorpus = True,
    specs: Specs = None,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Leave the families out in this many groups, which is quicker.")
    ] = None,
    llm: LlmSettings | None = None,
    questions: Questions = 240,
    as_json: Json = False,
) -> None:
    """Score the predictor on kernels and GPUs it was not trained on.

    It trains again and again, each time leaving out a family of kernels or a GPU. With --llm, it scores a
    language model as the predictor.

    For example:
      tuner evaluate my-data --folds 5
    """
    from surrogate.evaluation import cross_validation
    from surrogate.model.trees import import_xgboost
    from tuner.cli.display_models import show_evaluation
    from tuner.commands.collect.datasets import load_samples

    read_samples = partial(load_samples, datasets or (), corpus, specs or (), tell)
    if llm:
        from tuner.cli import language_model

        language_model.evaluate(llm, read_samples, questions, as_json)
        return
    import_xgboost()  # If it is missing, fail before the slow reading.
    evaluation = cross_validation.evaluate(read_samples(), folds or 0, tell)
    show_evaluation(evaluation, open_terminal(as_json))
    finish(evaluation, as_json, next_steps.after_evaluate(datasets or ()))


def calibrate(
    *,
    out: Annotated[
        Path, typer.Option(metavar="SPEC.toml", help="The file to write, for --gpu.")
    ] = DEFAULT_SPEC_FILE,
    time_limit: Annotated[float, typer.Option(min=30, metavar="SECONDS", help="How long to measure.")] = 120,
    as_json: Json = False,
) -> None:
    """Measure this machine's GPU, to predict it anywhere.

    It writes a spec file, which describes the GPU. Give that file to --gpu on any machine.
    """
    from tuner.commands.collect.calibrate import calibrate as calibrate_gpu

    sys.setswitchinterval(SWITCH_INTERVAL_S)
    result = calibrate_gpu(out, time_limit, tell)
    correction = result.correction
    open_terminal(as_json).print(
        f"Wrote {out}, which extends the {result.extends}. On {result.rows:,} timings, its correction takes "
        f"the error from {correction.error_before_pct:.1f}% to {correction.error_after_pct:.1f}%."
    )
    finish(result, as_json, next_steps.after_calibrate(out))
