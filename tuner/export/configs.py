"""Winners as lists of `triton.Config`, for an autotuner.

A winner that changes a block size is right only where it was checked. Its `pre_hook` refuses any other call,
with an error that makes the autotuner pass over it and take the script's own configuration.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from collectors.records.config import Config
from collectors.source.edits import Unpatchable
from tuner.export import conditions
from tuner.export.conditions import conditional, indented
from tuner.export.python import rule_tests
from tuner.formatting import triton_config
from tuner.space.space import distinct, tiling_of
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner

_REFUSAL = '''

class Unchecked(triton.OutOfResources):
    """An autotuner passes over a configuration that raises this."""

    def __init__(self):
        pass

    def __str__(self):
        return "tuner did not check this configuration for this call. Add the sizes that vary to `key`."
'''


def as_configs(tuned: Tuned, warn: Callable[[str], None]) -> str:
    """Return Python source: a dictionary from each kernel's name to a list for its autotuner."""
    hooks: list[str] = []
    lists = ["", "", "CONFIGS = {"]
    for name in dict.fromkeys(winner.kernel for winner in tuned.winners):
        results = tuned.where(lambda result: result.kernel == name)  # noqa: B023
        entries = []
        for config in distinct(winner.config for winner in results.winners):
            winners = [winner for winner in results.winners if winner.config == config]
            if winners[0].kind == "cuda":
                entries.append(repr(dict(config)))
            elif not any(map(_changes_tiling, winners)):
                entries.append(triton_config(config))
            else:
                hook = f"_check_{len(hooks)}"
                try:
                    hooks.append(_hook(hook, config, winners, results.rules))
                    entries.append(f"{triton_config(config).removesuffix(')')}, pre_hook={hook})")
                except Unpatchable as reason:
                    warn(f"A winner of {name} is left out: {reason}. `tuner exec` serves it.")
        guarded = (winner for winner in results.winners if winner.device_name and _changes_tiling(winner))
        entries += [triton_config(winner.baseline_config) for winner in guarded if winner.baseline_config]
        lists += [
            f"    {json.dumps(name)}: [",
            *(f"        {entry}," for entry in dict.fromkeys(entries)),
            "    ],",
        ]
    header = f"import torch\nimport triton\n{_REFUSAL}" if hooks else "import triton\n"
    return "\n".join([header.rstrip("\n"), *hooks, *lists, "}", ""])


def _changes_tiling(winner: Winner) -> bool:
    baseline = winner.baseline_config or winner.constants
    return winner.kind != "cuda" and any(
        baseline.get(name) != value for name, value in tiling_of(winner.config).items()
    )


def _hook(name: str, config: Config, winners: Sequence[Winner], rules: Sequence[Rule]) -> str:
    body = []
    for winner in winners:
        tests = [*conditions.call_tests(winner.outline, ignored=config), *conditions.process_tests(winner)]
        body += conditional([*tests, *conditions.exact_size_tests(winner)], ["return"])
    for rule in (rule for rule in rules if rule.axes):
        for option in (option for option in rule.options if option.config == config):
            with suppress(Unpatchable):  # The winners' own calls are enough.
                body += conditional([*rule_tests(rule), *conditions.bounds_tests(option.guards)], ["return"])
    return "\n".join(["", "", f"def {name}(args):", *indented([*body, "raise Unchecked"])])
