"""Tunes one of `helion_kernels.py` with Helion's default search, and prints the outcome as JSON.

Usage: python tune_helion.py SETTINGS NAME SIZES...

SETTINGS is a JSON object of Helion's settings. Nothing of ours is imported, so that the time of the process
is Helion's alone.
"""

import importlib
import json
import sys

import helion_kernels
from helion.autotuner.metrics import register_post_autotune_hook


def main():
    settings, name, *sizes = sys.argv[1:]
    kernel = getattr(helion_kernels, name)
    for setting, value in json.loads(settings).items():
        setattr(kernel.settings, setting, value)
    inputs = importlib.import_module(name).make_inputs(*map(int, sizes))
    searches = []
    register_post_autotune_hook(searches.append)
    winner = kernel.autotune(inputs)
    print(json.dumps({"config": winner.config, "tried": searches[-1].num_configs_tested}))


if __name__ == "__main__":  # Helion's worker imports this file again.
    main()
