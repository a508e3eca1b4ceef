"""Runs a script with its one autotuned kernel tuned by a peer, and prints the winner as JSON.

Usage: python peer_tuner.py autotune|helion SCRIPT < CONFIGS.json

It imports nothing of ours, so that its process's time is the peer's alone.
"""

import json
import runpy
import sys

import torch
import triton

OPTIONS = ("num_warps", "num_stages")


def with_autotune(script, configs):
    """Give the script's `triton.autotune` the configurations as its list, and return its choice."""
    listed = []
    for config in configs:
        constants = {name: value for name, value in config.items() if name not in OPTIONS}
        listed.append(triton.Config(constants, **{name: config[name] for name in OPTIONS}))
    real_autotune = triton.autotune
    autotuners = []

    def autotune_with_our_list(configs, **options):
        def decorate(kernel):
            autotuners.append(real_autotune(listed, **options)(kernel))
            return autotuners[-1]

        return decorate

    triton.autotune = autotune_with_our_list
    runpy.run_path(script, run_name="__main__")
    return autotuners[0].best_config.all_kwargs()


def helion_fragments(configs, defaults):
    """Return Helion's description of every combination of the configurations' values."""
    from helion.autotuner import EnumFragment, PowerOfTwoFragment

    fragments = {}
    for name in configs[0]:
        values = sorted({config[name] for config in configs})
        if name == "num_stages":
            others = [value for value in values if value != defaults[name]]
            fragments[name] = EnumFragment((defaults[name], *others))
        else:
            fragments[name] = PowerOfTwoFragment(values[0], values[-1], defaults[name])
    return fragments


def with_helion(script, configs):
    """Return the choice of Helion's default algorithm and effort. The last tensor is taken for the output."""
    from helion.autotuner import autotune

    winner = {}

    def tune_and_launch(autotuner, *arguments, grid, warmup, **keywords):
        def launcher(config):
            def launch(*values):
                autotuner.fn[grid](*values, **keywords, **{name: config[name] for name in configs[0]})
                return [value for value in values if torch.is_tensor(value)][-1]

            return launch

        fragments = helion_fragments(configs, defaults=autotuner.configs[0].all_kwargs())
        best = autotune(
            fragments, launcher, arguments, algorithm="LFBOPatternSearch", autotune_ignore_errors=True
        )
        winner.update(best)
        launcher(winner)(*arguments)

    triton.runtime.Autotuner.run = tune_and_launch
    runpy.run_path(script, run_name="__main__")
    return winner


def main():
    peer, script = sys.argv[1:]
    del sys.argv[1:]  # The script must not take them for its own.
    configs = json.load(sys.stdin)
    tune = {"autotune": with_autotune, "helion": with_helion}[peer]
    winner = tune(script, configs)
    print(json.dumps({name: winner[name] for name in configs[0]}))


if __name__ == "__main__":
    main()
