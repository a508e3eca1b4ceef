"""The `patch` format of `tuner export`: a unified diff that writes winners into their kernels' source.

A winner is the best configuration for one exact call, and a rule chooses configurations over ranges of sizes.
This module decides which results can be patched, and groups them by file and by kernel. Each kernel's backend
makes the edits. Whatever is left out is reported with a warning.
"""

import ast
from collections.abc import Callable, Sequence
from pathlib import Path

from collectors.errors import RunError
from collectors.io.digests import file_digest
from collectors.source.diff import unified_diff
from collectors.source.edits import Edit, Unpatchable, apply_edits, is_utf8
from tuner.backends.registry import backend_of_result
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner


def as_patch(tuned: Tuned, warn: Callable[[str], None]) -> str:
    """Return one diff for all the files. Raises RunError if no winner can be patched."""
    winners = _of_patchable_backends(tuned.winners, warn)
    winners = _without_overruled(winners)
    winners = _with_unchanged_files(winners, warn)
    patch = ""
    for file in dict.fromkeys(winner.source_file for winner in winners):
        file_winners = [winner for winner in winners if winner.source_file == file]
        patch += _file_diff(file, file_winners, tuned.rules, warn)
    if not patch:
        raise RunError("there is nothing to patch.")
    return patch


def _of_patchable_backends(winners: Sequence[Winner], warn: Callable[[str], None]) -> list[Winner]:
    left_out = [winner.kernel for winner in winners if not backend_of_result(winner).can_patch]
    for name in dict.fromkeys(left_out):
        warn(f"{name} is left out: only Triton kernels are patched.")
    return [winner for winner in winners if backend_of_result(winner).can_patch]


def _without_overruled(winners: Sequence[Winner]) -> list[Winner]:
    """Keep the winners of either a marked function or its kernel: the function's, if it gained anything.

    A marked function is one that launches a kernel, and that was tuned with that kernel's block sizes.
    """
    gaining_functions = set()
    for winner in winners:
        if winner.marked and winner.time_us != winner.baseline_us:
            gaining_functions.add(winner.marked)
    overruled_kernels = {function.kernel for function in gaining_functions}

    def is_kept(winner: Winner) -> bool:
        if winner.marked:
            return winner.marked in gaining_functions
        return winner.kernel not in overruled_kernels

    return list(filter(is_kept, winners))


def _with_unchanged_files(winners: Sequence[Winner], warn: Callable[[str], None]) -> list[Winner]:
    """Return the winners whose source file is still the one that was tuned."""
    current = [
        winner
        for winner in winners
        if winner.source_digest and winner.source_digest == file_digest(winner.source_file)
    ]
    current_names = {winner.kernel for winner in current}
    for name in dict.fromkeys(winner.kernel for winner in winners):
        if name not in current_names:
            warn(f"{name} is left out: its file has changed or moved since it was tuned.")
    return current


def _file_diff(
    file: str, winners: Sequence[Winner], rules: Sequence[Rule], warn: Callable[[str], None]
) -> str:
    """Return the diff for the winners of one file, or an empty string if none can be patched."""
    content = Path(file).read_bytes()
    if not is_utf8(content):
        warn(f"{file} is left out: it is not UTF-8.")
        return ""
    source = content.decode("utf-8-sig")
    tree = ast.parse(source)
    edits: list[Edit] = []
    patched_content = content
    for name in dict.fromkeys(winner.kernel for winner in winners):
        results = _results_of(name, winners, rules)
        try:
            kernel_edits = backend_of_result(results.winners[0]).patch_edits(source, tree, results, warn)
            patched_content = apply_edits(content, edits + kernel_edits)
        except Unpatchable as reason:
            warn(f"{name} is left out: {reason}. `tuner exec` needs no patch.")
        else:
            edits += kernel_edits
    return unified_diff(file, content, patched_content)


def _results_of(kernel: str, winners: Sequence[Winner], rules: Sequence[Rule]) -> Tuned:
    """Return a kernel's winners, and the rules for other sizes of the same calls on the same GPUs."""
    kernel_winners = tuple(winner for winner in winners if winner.kernel == kernel)
    families = {(winner.family, winner.device_name) for winner in kernel_winners}
    kernel_rules = tuple(rule for rule in rules if (rule.family, rule.device_name) in families)
    return Tuned(winners=kernel_winners, rules=kernel_rules)
