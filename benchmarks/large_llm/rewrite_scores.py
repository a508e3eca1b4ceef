"""Scores a language model's forecasts of rewrites: of their failures, and once timed, of their speed."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, mean
from types import SimpleNamespace

from benchmarks.large_llm.forecast_scores import Answered, report_forecasts
from benchmarks.large_llm.replies import GPU, percentages, read_replies, replaying
from benchmarks.large_llm.rewrite_times import read_times_us
from benchmarks.large_llm.rewrites import SCRIPTS, read_screened, wrong_names
from hardware_specs import load_gpu
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import FAILURE
from surrogate.llm.prompts import about_scripts
from tuner.commands.optimize.search import MAX_LLM_SPEEDUP, RewriteSearch
from tuner.rewrite.attempt import Stage

SURROGATES = {"XGBoost": "xgboost", "both": "both", "language model": "llm"}


class RecordedLaunch:
    """A stand-in for an `OpenedLaunch`, whose rewrites are all screened and whose GPU is a table of times."""

    def __init__(self, screened, times_us):
        self._times_us = times_us
        self._baseline_us = times_us[screened.source]
        self.attempts = [replace(each, variants=(each.source,)) for each in screened.attempts.values()]
        self.funnel = SimpleNamespace(baseline=replace(screened.baseline, time_us=self._baseline_us))
        self.extraction = SimpleNamespace(source=screened.source)
        self.target = SimpleNamespace(gpu=load_gpu(GPU))
        self.folder = Path()
        self.gpu_runs = 0

    @property
    def loss(self):
        """The best time that was found, divided by the best of all."""
        found_us = min([self._baseline_us, *(each.time_us for each in self.attempts if each.time_us)])
        return found_us / min(filter(None, self._times_us.values()))

    def add_original(self):
        """Do nothing, as the original is the first attempt already."""

    def keep(self, attempt):
        self.attempts[attempt.number] = attempt
        return attempt

    def measure(self, attempt):
        """Look an attempt's time up. One with none is wrong."""
        self.gpu_runs += 1
        time_us = self._times_us.get(attempt.source)
        if not time_us:
            return self.keep(replace(attempt, stage=Stage.GPU_CHECK))
        speedup = self._baseline_us / time_us
        return self.keep(replace(attempt, stage=Stage.MEASURED, time_us=time_us, speedup=speedup))


def score_rewrites(half, prompts_folder):
    """Print the scores on one half of the scripts."""
    replies = read_replies("rewrites")
    screened = {script: read_screened(script) for script in SCRIPTS[half]}
    look_ups = {script: reply_finder(screened[script], replies[script]) for script in screened}
    forecasts = {
        script: ask_about_all(screened[script], look_ups[script], prompts_folder and prompts_folder / script)
        for script in screened
    }
    _report_failures(screened, forecasts)
    _report_ignored(screened)
    times_us = {script: read_times_us(script, screened[script]) for script in screened}
    if not all(times_us.values()):
        print("The rewrites' speeds are not scored: `--measure` must first time them on an H100.")
        return
    questions = []
    for script in screened:
        questions += _answered(script, screened[script], forecasts[script], times_us[script])
    report_forecasts("The rewrites that pass the checks on the CPU", questions)
    for name, surrogate in SURROGATES.items():
        launches = [search(screened[each], times_us[each], look_ups[each], surrogate) for each in screened]
        gpu_runs = sum(launch.gpu_runs for launch in launches)
        loss = geometric_mean(launch.loss for launch in launches)
        print(f"  `optimize` with {name}: {gpu_runs} GPU runs, {loss - 1:.1%} slower than the best")


def reply_finder(screened, forecasts):
    """Return a `look_up` for `replaying`, which knows a rewrite by the source that ends the prompt."""

    def look_up(prompt):
        for name, attempt in screened.attempts.items():
            if prompt.endswith(f"```python\n{attempt.source}\n```"):
                return f"rewrite {attempt.number:02}", percentages(forecasts.get(name, ""))
        return "unknown", None

    return look_up


def ask_about_all(screened, look_up, prompts_folder=None):
    """Return the language model's probabilities for each rewrite by name, or None where it has no reply."""
    forecasts = {}
    with replaying(look_up, prompts_folder) as client:
        forecaster = Forecaster(client)
        for name, attempt in screened.attempts.items():
            sources = [screened.source, attempt.source]
            prompt = about_scripts(GPU, sources, [screened.baseline.forecast_us, attempt.forecast_us])
            forecasts[name] = forecaster.read(forecaster.ask(prompt).result())
    return forecasts


def search(screened, times_us, look_up, surrogate):
    """Let `tuner optimize` choose the rewrites to measure until none is worth it, and return the launch."""
    launch = RecordedLaunch(screened, times_us)
    with replaying(look_up, surrogate=surrogate) as client:
        limit = len(launch.attempts)
        RewriteSearch(launch, client, max_rewrites=0, max_measurements=limit, report=lambda line: None).run()
    return launch


def _report_failures(screened, forecasts):
    """Print how well the checks on the CPU and the language model tell wrong rewrites from right ones."""
    wrong = set()
    dropped = set()
    failure_chances = {}
    for script in screened:
        wrong |= {(script, name) for name in wrong_names(script)}
        for name, attempt in screened[script].rewrites.items():
            failure_chances[script, name] = forecasts[script][name][FAILURE]
            if not attempt.is_sound:
                dropped.add((script, name))
    doubted = {rewrite for rewrite, chance in failure_chances.items() if chance > 0.5}
    print(f"{len(failure_chances)} rewrites, of which {len(wrong)} are labelled wrong:")
    rejections = {"checks on the CPU": dropped, "language model": doubted, "both": dropped | doubted}
    for judge, rejected in rejections.items():
        print(f"  {judge:24}rejects {len(rejected & wrong)} wrong and {len(rejected - wrong)} right")
    brier = mean((chance - (rewrite in wrong)) ** 2 for rewrite, chance in failure_chances.items())
    print(f"  The model's chance of failure has a mean squared error of {brier:.3f}.")


def _report_ignored(screened):
    """Print for how many sound rewrites `optimize` ignores the language model, whatever it says."""
    speed_ups = []
    for script in screened.values():
        for attempt in script.rewrites.values():
            if attempt.is_sound:
                speed_ups.append(script.baseline.forecast_us / attempt.expected_us)
    ignored = sum(speed_up > MAX_LLM_SPEEDUP for speed_up in speed_ups)
    print(
        f"  Of {len(speed_ups)} that pass the checks, {ignored} are forecast too fast for it to have a say."
    )


def _answered(script, screened, forecasts, times_us):
    """Return the questions about the rewrites that passed the checks on the CPU, and have a forecast."""
    questions = []
    for name, attempt in screened.rewrites.items():
        if not (attempt.is_sound and attempt.forecast_us):
            continue
        time_us = times_us.get(attempt.source)
        question = Answered(
            group=script,
            llm_probabilities=forecasts[name],
            # Both times are forecasts, as in the prompts that were answered.
            log_speed_up=math.log(screened.baseline.forecast_us / attempt.forecast_us),
            deviation=attempt.deviation,
            measured_speed_up=times_us[screened.source] / time_us if time_us else None,
        )
        questions.append(question)
    return questions
