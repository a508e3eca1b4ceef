"""Times the Python calls, twice each, in the working folder that `inputs.py` has filled. It prints JSON.

This runs as a program of its own, as a user's would. Its first call also pays for importing ours.
"""

import json
import runpy
import sys
import time

import optuna

import tuner
from benchmarks.speed.inputs import LARGE, SMALL

SEARCH_STEPS = 30


def ask_and_tell(size):
    tuning = tuner.Tuning(size.space)
    for _ in range(SEARCH_STEPS):
        if config := tuning.ask():
            tuning.tell(config, size.made_up_us(config))


def optuna_study(size):
    def objective(trial):
        config = {name: trial.suggest_categorical(name, values) for name, values in size.space.items()}
        return size.made_up_us(config)

    optuna.create_study(sampler=tuner.OptunaSampler()).optimize(objective, n_trials=SEARCH_STEPS)


def calls_by_title(size):
    script = runpy.run_path("script.py")
    forward = script["forward"]
    tensors = script["inputs"]("meta")
    kernel = size.kernel
    candidates = size.candidates[:: 1 + len(size.candidates) // 8]
    return {
        "tuner.predict": lambda: tuner.predict("script.py", "H100"),
        "tuner.predict(function)": lambda: tuner.predict(forward, "H100", arguments=tensors),
        "tuner.check": lambda: tuner.check("script.py", "H100"),
        "tuner.explain": lambda: tuner.explain("script.py", "H100", kernel=kernel),
        "tuner.rank": lambda: tuner.rank("script.py", "H100", kernel=kernel, candidates=candidates),
        "tuner.tune": lambda: tuner.tune(forward, *tensors, kernel=kernel, gpu="H100"),
        "tuner.apply": lambda: tuner.apply(fallback="predicted"),  # It then needs no store.
        "tuner.Tuning": lambda: ask_and_tell(size),
        "tuner.OptunaSampler": lambda: optuna_study(size),
    }


def main():
    size_name, *wanted = sys.argv[1:]
    size = SMALL if size_name == SMALL.name else LARGE
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for title, call in calls_by_title(size).items():
        if not wanted or title in wanted:
            times_s = []
            for _ in range(2):
                began_s = time.monotonic()
                call()
                times_s.append(time.monotonic() - began_s)
            print(json.dumps([title, times_s]), flush=True)


if __name__ == "__main__":
    main()
