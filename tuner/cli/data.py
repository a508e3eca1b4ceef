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
from tuner.cli.llm_options import with_llm_options
from tuner.cli.options import Arguments, Devices, Json, KernelName, Ray, SpaceValues, parse_devices
from tuner.cli.output import finish, open_console, tell

SWITCH_INTERVAL_S = 0.0005
"""How often Python switches threads in a sweep. The thread that feeds the GPU must not wait for others."""
DEFAULT_SPEC_FILE = Path("calibrated.toml")

Datasets = Annotated[list[Path] | None, typer.Argument(help="Folders or files, beside the built-in corpus.")]
Questions = Annotated[int, typer.Option(min=4, help="With --llm, how many to score it on.")]
WithCorpus = Annotated[bool, typer.Option(help="Whether to use the built-in corpus's rows.")]
Specs = Annotated[
    list[str] | None,
    typer.Option("--gpu", metavar="SPEC.toml", help="For a dataset's GPU that is not built in."),
]


def collect(
    *,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The dataset. What it has is not repeated.")],
    script: Annotated[
        Path | None, typer.Argument(help="It is executed. Default: the built-in corpus.")
    ] = None,
    arguments: Arguments = None,
    kernel: KernelName = None,
    space: SpaceValues = None,
    family: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this part of the corpus.")
    ] = None,
    configs: Annotated[int, typer.Option(min=1, help="The most configurations for each kernel.")] = 300,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="Shared among the kernels.")
    ] = None,
    compile_for: Annotated[
        str | None, typer.Option(metavar="GPU", help="Measure nothing: needs no GPU.")
    ] = None,
    transformed: Annotated[
        bool, typer.Option("--transformed", help="Give each configuration a transformation of the code.")
    ] = False,
    seed: Annotated[int, typer.Option(help="For the sample of configurations.")] = 0,
    devices: Devices = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Sweep a script, or the built-in corpus, into a dataset."""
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
    summary = f"Added {result.rows:,} rows to the {result.earlier_rows:,} in {out}."
    if not result.complete:
        summary += " The same command adds more."
    open_console(as_json).print(summary)
    finish(result, as_json, succeeded=result.rows + result.earlier_rows > 0)


def import_files(
    *,
    files: Annotated[list[Path], typer.Argument(help="From Kernel Tuner, T4, triton-dejavu or PipeWeave.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The dataset to add them to.")],
    gpu: Annotated[str | None, typer.Option(help="Default: what each file says.")] = None,
    as_json: Json = False,
) -> None:
    """Add other tools' measurements to a dataset."""
    from tuner.commands.collect import datasets

    summaries = datasets.import_files(files, out, gpu, tell)
    console = open_console(as_json)
    for summary in summaries:
        usable = f"{summary.with_model_inputs:,} of which a model can read"
        console.print(f"{summary.file}: {summary.rows:,} rows from the {summary.gpu}, {usable}.")
    finish({"dataset": str(out), "files": summaries}, as_json)


def train(
    *,
    out: Annotated[Path, typer.Option(metavar="MODEL.zip", help="Use it with --model.")],
    datasets: Datasets = None,
    corpus: WithCorpus = True,
    specs: Specs = None,
    llm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Tune this Hugging Face model instead, into a folder.")
    ] = None,
    supervised: Annotated[int, typer.Option(min=1, help="With --llm, the questions to learn from.")] = 1200,
    reinforced: Annotated[int, typer.Option(min=0, help="And those for reinforcement learning.")] = 360,
    questions: Questions = 240,
    as_json: Json = False,
) -> None:
    """Build a model from datasets. The same rows give the same file."""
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
    open_console(as_json).print(f"Wrote {out}, from measurements on: {', '.join(gpu_names)}.")
    finish({"model": str(out), "gpus": gpu_names}, as_json)


@with_llm_options(without="surrogate")
def evaluate(
    *,
    datasets: Datasets = None,
    corpus: WithCorpus = True,
    specs: Specs = None,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Leave kernel families out in so many groups, which is quicker.")
    ] = None,
    llm: LlmSettings | None = None,
    questions: Questions = 240,
    as_json: Json = False,
) -> None:
    """Score the surrogate, or a language model, on kernel families and GPUs left out of its fit."""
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
    show_evaluation(evaluation, open_console(as_json))
    finish(evaluation, as_json)


def calibrate(
    *,
    out: Annotated[Path, typer.Option(metavar="SPEC.toml", help="Use it with --gpu.")] = DEFAULT_SPEC_FILE,
    time_limit: Annotated[float, typer.Option(min=30, metavar="SECONDS")] = 120,
    as_json: Json = False,
) -> None:
    """Measure this machine's GPU, and write a spec file that others can predict with."""
    from tuner.commands.collect.calibrate import calibrate as calibrate_gpu

    sys.setswitchinterval(SWITCH_INTERVAL_S)
    result = calibrate_gpu(out, time_limit, tell)
    correction = result.correction
    open_console(as_json).print(
        f"Wrote {out}, which extends the {result.extends}. On {result.rows:,} timings, its correction takes "
        f"the error from {correction.error_before_pct:.1f}% to {correction.error_after_pct:.1f}%."
    )
    finish(result, as_json)
