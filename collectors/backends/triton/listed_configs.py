"""Turns a configuration into the `triton.Config` that the script's autotuner would launch for it.

A pruner is an autotuner's `early_config_prune`. Most pruners filter the list that they are given. Some return
new configurations, with values that they have clamped or added, and with hooks that suit those values. Such a
pruner is shown each configuration, and the hook that it attaches is the one that runs.
"""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

from collectors.blame import foreign_code
from collectors.records.config import CONFIG_KEYWORDS, Config
from collectors.runtime.arguments import plain
from collectors.runtime.triton_api import TritonConfig

if TYPE_CHECKING:
    from collectors.backends.triton.call import TritonCall


def listed_config(call: "TritonCall", config: Config) -> TritonConfig:
    """Return a `triton.Config` with these values, and for those that it lacks, the script's choice.

    Any value that is no number or text comes from the listed one that is most like it. So does the hook,
    unless the pruner attaches one itself.
    """
    changed = _nearest_with(call, config)
    if call.remade and _is_new(call, changed):
        try:
            answer = _pruned_version(call, changed)
        except Exception:  # The pruner may read the contents of a tensor, and a recording has none.
            answer = None
        if answer:
            changed.pre_hook = answer.pre_hook
    return changed


def first_config(call: "TritonCall") -> TritonConfig:
    """Return the first of an autotuner's configurations, with any constants that its pruner adds."""
    return _completed(call.autotuner.configs[0], call.pruned[:1])


def nearest_config(call: "TritonCall", config: Config, listed: Sequence[TritonConfig]) -> TritonConfig:
    """Return the first of the listed configurations that differ from `config` in the fewest values."""
    return min(listed, key=lambda candidate: len(_differences(call, config, candidate)))


def is_pruned(call: "TritonCall", config: Config) -> bool:
    """Return whether the pruner drops or changes a configuration offered beside the script's choice."""
    if not (call.autotuner and call.autotuner.early_config_prune):
        return False
    return _pruned_version(call, _nearest_with(call, config)) is None


def judges_candidates(call: "TritonCall") -> bool:
    """Return whether a call has a pruner whose answer says which configurations the script would accept.

    One that answers from a table of its own says nothing of others, and neither does one that changes
    whatever it is given. Each only makes the script's choice, as host code would.
    """
    if not (call.autotuner and call.autotuner.early_config_prune):
        return False
    if not call.remade:
        return True
    try:
        _run_pruner(call, None)
    except Exception:  # It has tried to read its list.
        return _keeps_script_choice(call)
    return False


def _keeps_script_choice(call: "TritonCall") -> bool:
    try:
        return not is_pruned(call, {})
    except Exception:
        return False


def _nearest_with(call: "TritonCall", config: Config) -> TritonConfig:
    """Return a copy of the listed configuration that is most like `config`, changed to have its values."""
    changed = copy.copy(nearest_config(call, config, call.remade or call.autotuner.configs))
    changed.kwargs = dict(changed.kwargs)
    for name, value in _differences(call, config, changed).items():
        if name == "maxnreg":
            changed.maxnreg = value or None
        elif name in CONFIG_KEYWORDS:
            setattr(changed, name, value)
        else:
            changed.kwargs[name] = value
    return changed


def _differences(call: "TritonCall", config: Config, listed: TritonConfig) -> Config:
    """Return the values that a listed configuration must be given to become `config`."""
    script_choice = call.listed[0] if call.listed else {}
    wanted = {"maxnreg": 0, **script_choice, **config}
    present = {"maxnreg": 0, **plain(listed.all_kwargs())}
    return {
        name: value
        for name, value in wanted.items()
        if present.get(name) != value and name not in call.arguments
    }


def _is_new(call: "TritonCall", candidate: TritonConfig) -> bool:
    """Return whether a configuration is none of those that the pruner made from the autotuner's list."""
    values = plain(candidate.all_kwargs())
    return all(plain(made.all_kwargs()) != values for made in call.remade)


def _pruned_version(call: "TritonCall", candidate: TritonConfig) -> TritonConfig | None:
    """Return what the pruner gives back for a configuration, or None if that lacks one of its values."""
    shown = _with_matching_stages(call, candidate)
    computed = call.heuristics
    wanted = {name: value for name, value in plain(shown.all_kwargs()).items() if name not in computed}
    # A pruner that renames a constant looks for the name in the autotuner's list.
    declared = call.autotuner.configs[:1] if call.remade else []
    offered = [_completed(_nearest_with(call, {}), declared), _completed(shown, declared)]
    for kept in _run_pruner(call, offered):
        if wanted.items() <= plain(kept.all_kwargs()).items():
            return kept
    return None


def _with_matching_stages(call: "TritonCall", candidate: TritonConfig) -> TritonConfig:
    """Set `num_stages` to the constant into which the pruner copies it, so that this constant can vary."""
    shown = copy.copy(candidate)
    for name, value in candidate.kwargs.items():
        is_added = bool(call.remade) and name not in call.autotuner.configs[0].kwargs
        if is_added and all(made.kwargs.get(name) == made.num_stages for made in call.remade):
            shown.num_stages = value
    return shown


def _completed(config: TritonConfig, others: Sequence[TritonConfig]) -> TritonConfig:
    """Return a copy of a configuration, with the constants that only the others have."""
    completed = copy.copy(config)
    completed.kwargs = dict(config.kwargs)
    for other in others:
        for name, value in other.kwargs.items():
            completed.kwargs.setdefault(name, value)
    return completed


def _run_pruner(call: "TritonCall", offered: list[TritonConfig] | None) -> list[TritonConfig]:
    _, keywords = call.split()
    with foreign_code:
        return list(call.autotuner.early_config_prune(offered, dict(call.arguments), **keywords))
