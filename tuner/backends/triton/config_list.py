"""Writes a kernel's winners as `triton.Config` entries for an autotuner, for `tuner export`.

A winner is the best configuration for one exact call. A winner that changes a block size is right only where
it was checked, so its entry gets a `pre_hook` that refuses any other call. The autotuner then passes over it,
and takes the script's configuration, which is listed too.
"""

from collections.abc import Callable, Sequence

from collectors.records.config import Config
from collectors.source.code_lines import if_all
from collectors.source.edits import Unpatchable
from tuner.backends import conditions
from tuner.backends.backend import DefineHook
from tuner.formatting import triton_config
from tuner.space.space import distinct, tiling_of
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner


def triton_config_entries(results: Tuned, define_hook: DefineHook, warn: Callable[[str], None]) -> list[str]:
    """Return the code of each entry in one kernel's list."""
    entries = []
    for config in distinct(winner.config for winner in results.winners):
        winners = [winner for winner in results.winners if winner.config == config]
        entry = triton_config(config)
        if any(map(_changes_tiling, winners)):
            try:
                hook_name = define_hook(_accepting_lines(config, winners, results.rules))
            except Unpatchable as reason:
                warn(f"A winner of {winners[0].kernel} is left out: {reason}. `tuner exec` serves it.")
                continue
            entry = f"{entry.removesuffix(')')}, pre_hook={hook_name})"
        entries.append(entry)
    for winner in results.winners:
        if winner.device_name and winner.baseline_config and _changes_tiling(winner):
            entries.append(triton_config(winner.baseline_config))
    return entries


def _changes_tiling(winner: Winner) -> bool:
    """Return whether a winner changes a constant of the kernel, and not only the compiler's options."""
    script_values = winner.baseline_config or winner.constants
    return any(script_values.get(name) != value for name, value in tiling_of(winner.config).items())


def _accepting_lines(config: Config, winners: Sequence[Winner], rules: Sequence[Rule]) -> list[str]:
    """Return code that returns for each call that may use a configuration: a winner's, or one in a rule."""
    lines = []
    for winner in winners:
        tests = conditions.call_tests(winner.outline, ignored=config)
        tests += conditions.process_tests(winner)
        tests += conditions.exact_size_tests(winner)
        lines += if_all(tests, ["return"])
    for rule in rules:
        for option in rule.options:
            if not rule.axes or option.config != config:
                continue
            try:
                tests = conditions.rule_tests(rule) + conditions.bounds_tests(option.guards)
            except Unpatchable:
                continue  # The winners' exact calls are enough.
            lines += if_all(tests, ["return"])
    return lines
