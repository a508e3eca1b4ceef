"""Scores a language model's proposals and forecasts on recorded tables, and the searches that it guides."""

import math
from collections import defaultdict
from itertools import chain
from statistics import geometric_mean, mean

from benchmarks.large_llm.forecast_scores import Answered, mean_with_interval, report_forecasts
from benchmarks.large_llm.replies import read_replies, replaying
from benchmarks.large_llm.tables import BUDGET, TABLES, OneConsultation, open_table, reply_finder
from collectors.worker_pool import WorkerPool
from surrogate.llm.forecaster import Forecaster
from tuner.search.llm_proposer import PROPOSALS
from tuner.search.prediction import ranked
from tuner.space.space import distinct

NO_LLM = "XGBoost"
GUIDED_SEARCHES = {
    "proposals only": ("xgboost", "with_source"),
    "both, terse prompt": ("both", "terse"),
    "both": ("both", "with_source"),
    "language model": ("llm", "with_source"),
}
"""The `--surrogate` of each search, and the recorded forecasts that it is given."""
NEAR_THE_BEST = 1.02
SHOWN_PICKS = (1, 3, PROPOSALS)
SHOWN_RUNS = (2, 3, 5, 10)


class TableScores:
    """The results on some tables. A loss is a time divided by the best time of its table."""

    def __init__(self):
        self.pick_losses = defaultdict(list)
        """By who picks, the losses of the first picks of each table."""
        self.trial_losses = defaultdict(list)
        """By the search, the losses of the trials on each table."""
        self.questions = defaultdict(list)
        """By the prompt, the answered questions about the search's leaders."""

    def add(self, name, table, replies, prompts_folder=None):
        """Score the recorded replies about one table."""
        for picker, configs in _picks(table, replies).items():
            self.pick_losses[picker].append(_losses(table, configs))
        self._add_trials(NO_LLM, table, table.search(table.new_pool()))
        leaders = [table.config_of(values) for values in replies["terse"]]
        for search_name, (surrogate, prompt) in GUIDED_SEARCHES.items():
            look_up = reply_finder(table, replies["proposals"], replies[prompt])
            with replaying(look_up, prompts_folder, surrogate) as client:
                pool = table.new_pool()
                guide = OneConsultation(table, pool, client, Forecaster.of(client), leaders)
                self._add_trials(search_name, table, table.search(pool, guide))
            if surrogate == "both":
                self.questions[prompt] += _answered(name, table, guide, pool.add(leaders))

    def report(self):
        print(f"Slower than the best, for the best of the first {SHOWN_PICKS} picks:")
        for picker, losses in self.pick_losses.items():
            print(f"  {picker:24}{_mean_losses(losses, SHOWN_PICKS)}")
        for prompt, questions in self.questions.items():
            report_forecasts(f"The prompt `{prompt}`", questions)
        print(f"Slower than the best after {SHOWN_RUNS} runs; runs to come within 2%; runs saved:")
        unguided_runs = [_runs_needed(losses) for losses in self.trial_losses[NO_LLM]]
        for search_name, table_losses in self.trial_losses.items():
            runs = [_runs_needed(losses) for losses in table_losses]
            saved = [unguided - guided for unguided, guided in zip(unguided_runs, runs, strict=True)]
            losses_text = _mean_losses(table_losses, SHOWN_RUNS)
            print(f"  {search_name:24}{losses_text}{mean(runs):7.1f}  {mean_with_interval(saved)}")

    def _add_trials(self, search_name, table, trials):
        configs = [trial.config for trial in trials if trial.status.ran]
        self.trial_losses[search_name].append(_losses(table, configs))


def score_tables(half, prompts_folder):
    """Print the scores on one half of the tables."""
    replies = read_replies("tables")
    scores = TableScores()
    with WorkerPool() as workers:
        for name in TABLES[half]:
            with open_table(name, workers) as table:
                scores.add(name, table, replies[name], prompts_folder and prompts_folder / name)
    scores.report()


def _picks(table, replies):
    """Return the first picks of XGBoost, of the language model, and of the two in turns."""
    candidates = table.new_pool().add(table.replay.configs)
    forecast_best = [candidate.config for candidate in ranked(candidates)[:PROPOSALS]]
    proposed = [table.config_of(values) for values in replies["proposals"]]
    in_turns = distinct(list(chain.from_iterable(zip(forecast_best, proposed, strict=True))))
    return {NO_LLM: forecast_best, "language model": proposed, "both, in turns": in_turns}


def _answered(name, table, guide, candidates):
    """Return the questions about those candidates that both the search and the language model forecast."""
    baseline_us = table.time_us(table.baseline)
    questions = []
    for candidate in candidates:
        if candidate not in guide.llm_probabilities or candidate not in guide.search_beliefs:
            continue
        log_time, deviation = guide.search_beliefs[candidate]
        time_us = table.time_us(candidate.config)
        question = Answered(
            group=name,
            llm_probabilities=guide.llm_probabilities[candidate],
            log_speed_up=math.log(baseline_us) - log_time,
            deviation=deviation,
            measured_speed_up=baseline_us / time_us if time_us else None,
        )
        questions.append(question)
    return questions


def _losses(table, configs):
    """Return each configuration's loss. One that failed counts as the script's own, which would be kept."""
    baseline_us = table.time_us(table.baseline)
    best_us = table.best_us
    return [(table.time_us(config) or baseline_us) / best_us for config in configs]


def _runs_needed(losses):
    """Return the runs after which a search is near the best. One that never is counts the whole budget."""
    return next((run for run, loss in enumerate(losses, start=1) if loss <= NEAR_THE_BEST), BUDGET)


def _mean_losses(table_losses, counts):
    """Format the geometric mean over tables of the least loss among the first few, for each count."""
    means = [geometric_mean(min(losses[:count]) for losses in table_losses) for count in counts]
    return "".join(f"{loss - 1:7.1%}" for loss in means)
