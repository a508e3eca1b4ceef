"""Decides what each command suggests doing next. `output.finish` prints the suggestions, but not with JSON.

A step is a purpose, and a command with the user's own script, arguments and options. A word in capitals, such
as `SCRIPT`, stands for what the running command cannot know.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli.command_line import ScriptCall, command, given, same_command

if TYPE_CHECKING:
    from tuner.commands.check.verdict import Verdict
    from tuner.commands.optimize.results import Optimized
    from tuner.commands.pick import KernelPick
    from tuner.commands.predict.answers import Answer, Explanation, Ranking, ScriptAnswer
    from tuner.commands.rank.results import ImplementationRanking
    from tuner.inference.compare import Comparison
    from tuner.inference.server.comparison import PlanComparison
    from tuner.moe.records import MoeResult
    from tuner.results import RunResult
    from tuner.winners.call_stats import CallStats
    from tuner.winners.tuned import Tuned

MISSES_FILE = "misses.json"
BASELINE_FILE = "baseline.json"
PATCH_FILE = "tuned.patch"
MODEL_FILE = "model.zip"
EXAMPLE_CONCURRENCY = 16
_WORKLOAD_FLAGS = ("--workload", "--weights", "--kv-dtype", "--engine", "--prefix-hit-rate")
"""The options that `model` and `compare` share."""


@dataclass(frozen=True)
class Step:
    purpose: str
    """Words that follow "Next," or "Or"."""
    command: str


def after_run(results: "Sequence[RunResult]", call: ScriptCall, gpu: str | None) -> list[Step]:
    result = next((result for result in results if result.mode == "measured"), results[0])
    if not any(kernel.best for kernel in result.kernels):
        return [_log_each_step()]
    if result.mode == "predicted":
        budget = ["--budget"] if result.budget == 0 else []
        explain = call.command("explain", "--gpu", gpu or result.gpu, *given("--kernel"))
        return [
            Step("on a machine with a GPU, measure it", same_command(without=["--gpu", *budget])),
            Step("see what limits the kernels, which needs no GPU", explain),
        ]
    if result.mode == "replayed":
        return [Step("see what was stored", command("show"))]
    if not (result.rules or any(winner.is_worth_serving for winner in result.winners)):
        return [Step("see what limits the kernels", call.command("explain", *given("--kernel")))]
    if not call.is_python:
        return [Step("print the best configurations as code", command("export"))]
    return [Step("run the script with the tuned kernels", call.command("exec"))]


def after_exec(stats: "Sequence[CallStats]", call: ScriptCall, saved_misses: Path | None) -> list[Step]:
    has_misses = any(counted.source == "script" for counted in stats)
    if has_misses and saved_misses:
        tune = ScriptCall(call.script).command("run", "--misses", saved_misses)
        return [Step("tune the calls that missed", tune)]
    if has_misses:
        return [Step("save the calls that missed, to tune them", same_command("--save-misses", MISSES_FILE))]
    return [_write_patch()] if stats else [_log_each_step()]


def instead_of_exec(call: ScriptCall, gpu: str) -> list[Step]:
    """Return what can be done on a machine with no GPU."""
    pick = call.command("pick", "--gpu", gpu, *given("--from"))
    return [
        Step("predict its kernels, which needs no GPU", call.command("predict", "--gpu", gpu)),
        Step("see which configurations it would get", pick),
    ]


def after_pick(answer: "Answer[KernelPick]", call: ScriptCall) -> list[Step]:
    if any(kernel.source == "script" for kernel in answer.kernels):
        tune = call.command("run", *given("--kernel"))
        return [Step(f"tune the calls that are not covered, on the {answer.gpu}", tune)]
    return [Step(f"run the script with these, on the {answer.gpu}", call.command("exec", *given("--from")))]


def after_show(tuned: "Tuned") -> list[Step]:
    from tuner.winners.tuned import is_outdated

    if not tuned.winners:
        return [Step("tune a script, on a GPU", command("run", "SCRIPT"))]
    if any(map(is_outdated, tuned.results)):
        return [Step("check the results of an earlier release again, on a GPU", command("run", "SCRIPT"))]
    if tuned.worth_serving.of_backend("triton").results:
        return [_write_patch()]
    return [Step("print them as code", command("export", *given("--from", "--kernel", "--gpu")))]


def after_export(format_name: str, out: Path | None) -> list[Step]:
    if format_name == "patch" and out:
        return [Step("read the patch, and apply it", shlex.join(["git", "apply", str(out)]))]
    if format_name == "patch":
        return [Step("read the patch, and apply it", f"{same_command()} | git apply")]
    if format_name in ("json", "csv"):
        results = ["--from", out or "FILE.json"] if format_name == "json" else given("--from")
        return [Step("run a script with these results", command("exec", "SCRIPT", *results))]
    if format_name in ("vllm", "sglang"):
        from tuner.export.moe_engines import FOLDER_VARIABLES

        variable = FOLDER_VARIABLES[format_name]
        folder = shlex.quote(str((out or Path()).resolve()))
        return [Step("set this, and start the engine", f"export {variable}={folder}")]
    module = out.stem if out else "FILE"
    purpose, code = {
        "configs": ("give a kernel's list to its `triton.autotune`", f"from {module} import CONFIGS"),
        "python": ("call a kernel's function where you launch it", f"from {module} import KERNEL_config"),
        "module": ("put the decorator `tuned` on your kernels", f"from {module} import tuned"),
        "inductor": ("call this before `torch.compile`", f"import {module}; {module}.apply()"),
    }[format_name]
    if out:
        return [Step(purpose, code)]
    return [Step(f"save it, and {purpose}", same_command("--out", "tuned_kernels.py"))]


def after_predict(answers: "Sequence[ScriptAnswer]", call: ScriptCall, gpu: str) -> list[Step]:
    if not answers[0].kernels:
        return [Step("compare with other GPUs, whose names this lists", command("gpus"))]
    options = [*_one_gpu(gpu), *given("--kernel", "--model")]
    return [
        Step("see what limits each kernel", call.command("explain", *options, *given("--config"))),
        Step("search for faster configurations", call.command("run", *options)),
    ]


def after_rank(answer: "Answer[Ranking]", call: ScriptCall) -> list[Step]:
    measure = call.command("run", *given("--kernel", "--model"))
    return [Step(f"measure the most promising, on the {answer.gpu}", measure)]


def after_ranking_scripts(ranking: "ImplementationRanking", arguments: Sequence[str]) -> list[Step]:
    from collectors.capture.find_script import lacks_inputs

    working = [entry for entry in ranking.implementations if entry.status == "ok"]
    if not working:
        return [_log_each_step()]
    if len(working) > 1 and not any(entry.check for entry in working):
        return [
            Step("check their outputs against a script that you trust", same_command("--reference", "FILE"))
        ]
    if not any(entry.measured for entry in working):
        measure = same_command("--budget", min(len(working), 3), without=["--budget"])
        return [Step(f"measure the best, on the {ranking.gpu}", measure)]
    fastest = Path(working[0].script)
    purpose = "tune the fastest"
    if lacks_inputs(fastest):
        purpose = "copy get_inputs and get_init_inputs into the fastest file, and tune it"
    return [Step(purpose, ScriptCall(fastest, arguments).command("run"))]


def after_explain(answer: "Answer[Explanation]", call: ScriptCall) -> list[Step]:
    measure = call.command("run", *given("--kernel", "--model"))
    return [Step(f"tune it by measuring, on the {answer.gpu}", measure)]


def after_check(
    verdict: "Verdict", call: ScriptCall, gpus: Sequence[str], saved: Path | None, baseline: Path | None
) -> list[Step]:
    baseline_flags = ["--save", "--baseline", "--max-slowdown"]
    if not verdict.is_complete:
        return [_log_each_step()]
    if verdict.passed and saved:
        compare = same_command("--baseline", saved, without=baseline_flags)
        return [Step("after each change, compare with this baseline", compare)]
    if verdict.passed and not baseline:
        return [Step("save a baseline, to catch slowdowns too", same_command("--save", BASELINE_FILE))]
    if verdict.passed:
        save = same_command("--save", baseline, without=baseline_flags)
        return [Step("to compare later changes with this version, save it as the baseline", save)]

    steps = []
    launched = [failure for failure in verdict.failures if failure.kernel and failure.kind != "missing"]
    if launched:
        failure = launched[0]
        gpu = gpus[[answer.gpu for answer in verdict.answers].index(failure.gpu)]
        explain = call.command("explain", *_one_gpu(gpu), "--kernel", failure.kernel)
        steps.append(Step("see what limits the kernel", explain))
    if baseline:
        save = same_command("--save", baseline, without=baseline_flags)
        steps.append(Step("if the change is intended, save the baseline again", save))
    return steps


def after_gpus() -> list[Step]:
    return [Step("predict a script on some of them", command("predict", "SCRIPT", "--gpu", "H100,MI300X"))]


def after_ops(table: Path) -> list[Step]:
    headroom = command("headroom", table, *given("--gpu"))
    return [Step("add your own times as a column time_us, and see which could save most", headroom)]


def after_headroom() -> list[Step]:
    return [Step("tune the script that launches the first of them", command("run", "SCRIPT"))]


def after_batch() -> list[Step]:
    load = same_command("--concurrency", EXAMPLE_CONCURRENCY, without=["--launch-us", "--step-us"])
    return [Step("predict a server under load", load.replace(" --no-graphs", ""))]


def after_server(config: Path, requests_per_s: float) -> list[Step]:
    if given("--replicas"):  # The deployment has been sized already, most likely by `compare`.
        busier = same_command("--rate", f"{1.5 * requests_per_s:.3g}", without=["--rate", "--concurrency"])
        return [Step("see how it copes with 50% more requests", busier)]
    load = [*given(*_WORKLOAD_FLAGS), "--rate", f"{requests_per_s:.3g}"]
    compare = command("compare", config, *load, "--prices", "PRICES.csv")
    return [Step("find the cheapest GPU. PRICES.csv needs columns gpu and price_per_hour", compare)]


def after_comparing_batches(comparison: "Comparison", config: Path) -> list[Step]:
    offer = comparison.cheapest
    if not offer:
        return _with_no_choice(any(offer.meets_limits for offer in comparison.offers))
    layout = _above_one({"--tp": offer.tp, "--pp": offer.pp})
    detail = command("model", config, "--gpu", offer.gpu, *given(*_WORKLOAD_FLAGS), *layout)
    return [Step("see the cheapest in detail", detail)]


def after_comparing_plans(comparison: "PlanComparison", config: Path) -> list[Step]:
    plan = comparison.cheapest_safe or comparison.cheapest
    if not plan:
        return _with_no_choice(any(plan.meets_limits for plan in comparison.offers))
    layout = _above_one({"--tp": plan.tp, "--pp": plan.pp, "--dp": plan.dp, "--replicas": plan.replicas})
    if plan.ep:
        layout.append("--ep")
    load = [*given(*_WORKLOAD_FLAGS), "--rate", f"{comparison.rate:g}"]
    detail = command("model", config, "--gpu", plan.gpu, *load, *layout)
    return [Step(f"see the {plan.gpu} in detail", detail)]


def after_optimize(result: "Optimized", best_patch: Path | None) -> list[Step]:
    if best_patch:
        return [Step("read the patch, and apply it", f"patch -p1 < {shlex.quote(str(best_patch))}")]
    if result.shortlist:
        return [Step(f"check and time them, on the {result.gpu}", same_command(without=["--gpu"]))]
    return [Step("ask for more rewrites", same_command("--rewrites", "N", without=["--rewrites"]))]


def after_suite(is_measured: bool) -> list[Step]:
    if not is_measured:
        return [Step("check and time them, on a machine with the GPU", same_command(without=["--gpu"]))]
    return [Step("see what limits a solution", command("explain", "SOLUTION.py"))]


def after_moe(result: "MoeResult") -> list[Step]:
    if not result.files:
        return [_log_each_step()]
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in result.environment.items())
    return [Step(f"set this, and start {result.engine}", f"export {settings}")]


def after_collecting(dataset: Path, is_complete: bool) -> list[Step]:
    if not is_complete:
        return [Step("add more rows", same_command())]
    return [Step("train a model on it", command("train", dataset, "--out", MODEL_FILE))]


def after_train(model: Path) -> list[Step]:
    return [Step("predict with it", command("predict", "SCRIPT", "--gpu", "GPU", "--model", model))]


def after_training_llm() -> list[Step]:
    tune = command("run", "SCRIPT", "--llm", "MODEL", "--llm-base", "URL")
    return [Step("serve that folder, and tune with the model", tune)]


def after_evaluate(datasets: Sequence[Path]) -> list[Step]:
    train = command("train", *datasets, *given("--gpu"), "--out", MODEL_FILE)
    return [Step("train a model on all the rows", train)]


def after_evaluating_llm() -> list[Step]:
    return [Step("tune with it", command("run", "SCRIPT", *given("--llm", "--llm-base", "--llm-key-env")))]


def after_calibrate(spec: Path) -> list[Step]:
    return [Step("predict for this GPU on any machine", command("predict", "SCRIPT", "--gpu", spec))]


def after_doctor(has_all_required: bool, has_gpu: bool, is_tested: bool) -> list[Step]:
    if not has_all_required:
        return [Step("install what is missing, and look again", same_command())]
    if not has_gpu:
        return [Step("predict a script, which needs no GPU", command("predict", "SCRIPT", "--gpu", "H100"))]
    if not is_tested:
        return [Step("test the GPU, which takes about a minute", command("doctor", "--self-test"))]
    return [Step("tune a script", command("run", "SCRIPT"))]


def _log_each_step() -> Step:
    return Step("mend what is reported above, or log each step", same_command("--verbose"))


def _write_patch() -> Step:
    options = ["--format", "patch", *given("--from", "--kernel", "--gpu"), "--out", PATCH_FILE]
    return Step("write the tuned values into your source, as a patch", command("export", *options))


def _one_gpu(gpu: str) -> list[str]:
    """Return the option for one of the user's GPUs. This machine's GPU needs none."""
    return ["--gpu", gpu] if given("--gpu") else []


def _above_one(counts_by_flag: dict[str, int]) -> list[object]:
    return [word for flag, count in counts_by_flag.items() if count > 1 for word in (flag, count)]


def _with_no_choice(any_meets_limits: bool) -> list[Step]:
    if any_meets_limits:
        priced = same_command("--prices", "PRICES.csv", without=["--prices"])
        return [Step("find the cheapest. PRICES.csv needs columns gpu and price_per_hour", priced)]
    more_gpus = same_command("--max-gpus", 32, without=["--max-gpus"])
    return [Step("loosen a limit, or allow more GPUs in a replica", more_gpus)]
