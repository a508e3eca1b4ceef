"""The parts of a rule: its sizes, its tree and its guards."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from collectors.dataset.families import CORPUS
from collectors.errors import InputError
from collectors.io.json_text import to_json
from collectors.records.call_outline import CallOutline
from collectors.records.config import config_key
from tuner.export.python import as_python
from tuner.formatting import format_region
from tuner.rules.binaries import with_unseen_binaries
from tuner.rules.caution import wary_of_slowdowns, with_agreed_winners
from tuner.rules.costs import Forecasts, TunedShape, corrected
from tuner.rules.guards import GuardFinder
from tuner.rules.relations import find_relations
from tuner.rules.tree import MAX_OPTIONS, fit_tree, leaves
from tuner.store.winners import read_tuned
from tuner.tuning.ranges import expand_ranges
from tuner.winners.rule import Bounds, Option, Rule, Split

ROWS = """
import sys, torch, triton, triton.language as tl

@triton.jit
def row_sums(x, sums, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + at, mask=at < width, other=0)
    tl.store(sums + tl.program_id(0), tl.sum(row))

for width in (100, 200):
    row_sums[(8,)](torch.ones(8, width, device="cuda"), torch.empty(8, device="cuda"), width, BLOCK=1024)
"""


def leaf_at(tree, sizes):
    while isinstance(tree, Split):
        tree = tree.above if tree.is_above(sizes[tree.size]) else tree.below
    return tree


@pytest.mark.parametrize("seed", range(5))
def test_tied_sizes_are_computed_at_shapes_that_were_not_seen(seed):
    def sizes(batch, length):
        tied = {"x.shape[0]": batch * length, "x.stride(0)": 96 * length, "grid[0]": -(-length // 64)}
        return {"batch": batch, "length": length, "width": 96, **tied}

    *seen, unseen = [sizes(*row) for row in np.random.default_rng(seed).integers(2, 5000, (7, 2)).tolist()]
    relations = find_relations(seen)
    assert relations.axes == ("batch", "length")
    assert relations.complete(relations.on_axes(unseen)) == unseen


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_has_few_options_and_is_never_worse_than_one(seed):
    random = np.random.default_rng(seed)
    points, costs = 2.0 ** random.integers(1, 12, (30, 2)), random.random((30, 12))
    tree = fit_tree(("a", "b"), points, costs, variants=np.zeros(30))
    chosen = [leaf_at(tree, dict(zip("ab", point, strict=True))) for point in points]
    assert len(leaves(tree)) <= MAX_OPTIONS
    assert costs[range(30), chosen].sum() < costs.sum(0).min()


def test_a_tree_cuts_at_a_round_size_and_ignores_a_trifle():
    points = np.array([[10.0], [100.0], [200.0], [900.0]])
    costs = np.array([[0, 1, 1], [0, 1, 1], [1, 0, 1], [1, 0.001, 0]])
    assert fit_tree(("n",), points, costs, variants=np.zeros(4)) == Split("n", 128, 0, 1)


def test_ragged_sizes_get_choices_of_their_own_in_the_rule_and_its_export():
    points = np.array([[2.0**power + more] for power in range(7, 13) for more in (0, 5)])
    tree = fit_tree(("n",), points, 1.0 - np.eye(3)[[0, 2] * 4 + [1, 2] * 2], variants=np.zeros(12))
    assert tree == Split("n", None, Split("n", 1024, 0, 1), 2)
    options = tuple(Option({"BLOCK": block}) for block in (256, 4096, 32))
    rule = Rule(
        "k",
        "kernel:0",
        "H100",
        "H100",
        "3.6.0",
        {"n": Bounds(1, 9999)},
        {},
        options,
        tree,
        outline=CallOutline(),
    )
    rule, module = Rule.from_json(json.loads(to_json(rule))), {}
    exec(as_python([rule], print), module)
    for size, block in ((512, 256), (8192, 4096), (513, 32), (8191, 32)):
        assert rule.pick({"n": size}).option.config == {"BLOCK": block}
        assert module["k_config"]({"n": size}).kwargs == {"BLOCK": block}
    assert format_region(rule.regions()[-1][1], options[2]) == "1 <= n <= 9999 and n % 16 != 0"


def test_a_range_has_both_aligned_and_ragged_sizes_unless_its_step_forbids():
    def remainders(*texts):
        return {int(words[0]) % 16 for words in expand_ranges(texts, [("{N}", "{M}")])}

    assert remainders("N=128..16384", "M=1..9") == {0, 15}
    assert {("129",), ("32767",)} <= set(expand_ranges(["N=128..32768"], [("{N}",)]))
    assert remainders("N=128..32768:64") == {0}


def test_a_row_is_served_only_while_it_fits_its_block(capture, tmp_path):
    (script := tmp_path / "rows.py").write_text(ROWS)
    found = capture(script)
    relations = find_relations([launch.sizes for launch in found.launches])
    finder = GuardFinder(found.launches[0], found.compiler, relations, {"width": Bounds(25, 800)})
    assert finder.guards({"BLOCK": 256}, {"width": 100}) == {"width": Bounds(25, 256)}
    assert finder.guards({"BLOCK": 2048}, {"width": 100}) == {}


@pytest.mark.parametrize(("text", "step"), [("N=1..8192", 1), ("N = 64..100000:64", 64), ("N=7..7", 1)])
def test_a_range_is_sampled_on_its_steps_from_its_start(text, step):
    values = [int(words[0].removeprefix("--n=")) for words in expand_ranges([text], [("--n={N}", "{M}")])]
    low, high = map(int, text.partition("=")[2].partition(":")[0].split(".."))
    assert (values[0], values) == (low, sorted(set(values)))
    assert high - step < values[-1] <= high
    assert len(values) <= 16
    assert all((value - low) % step == 0 for value in values)


@pytest.mark.parametrize(
    "damage",
    [
        {"tree": 9},
        {"tree": {"size": "m", "at_most": 1, "below": 0, "above": 0}},
        {"kernel": "f(): import os #"},
    ],
)
def test_a_damaged_rule_is_refused(tmp_path, damage):
    document = json.loads((Path(__file__).parents[1] / "formats/winners-2.json").read_text())
    document["rules"][0] |= damage
    (path := tmp_path / "winners.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="not the output"):
        read_tuned(path)


def test_tied_sizes_are_computed_for_many_values_of_an_axis_at_once():
    relations = find_relations([{"M": m, "grid[0]": math.ceil(m / 64), "N": 8} for m in (70, 200, 1000)])
    values = np.array([1, 64, 65, 4097])
    sizes = relations.complete_along({"M": 70}, "M", values)
    assert sizes["grid[0]"].tolist() == [relations.complete({"M": m})["grid[0]"] for m in values.tolist()]
    assert sizes["N"] == 8


def test_an_aligned_size_does_not_hand_its_choice_to_ragged_sizes_that_run_other_code():
    points = np.array([[2.0**power + more] for power in range(7, 13) for more in (0, 5)])
    costs = np.array([[0, 0.05]] * 12)
    costs[points[:, 0] == 1024] = [0.05, 0]
    tree = fit_tree(("n",), points, costs, variants=np.array([0, 1] * 6))
    assert [leaf_at(tree, {"n": n}) for n in (1024, 1023, 777)] == [1, 0, 0]
    assert fit_tree(("n",), points, costs[:, :1], variants=np.array([0, 1] * 6)) == 0


def test_a_winner_on_both_sides_of_a_size_is_served_there_unless_a_large_step_is_forecast():
    points = np.array([[2.0], [4.0], [16.0], [3.0], [6.0], [12.0]])

    def choice_at_three(forecast_loss, winners=(0, 0, 1), variant=0):
        costs = np.array([[0, 0.1], [0, 0.1], [0.1, 0], [forecast_loss, 0], [0.1, 0], [0.1, 0]])
        variants = np.array([0, 0, 0, variant, 0, 0])
        agreed = with_agreed_winners(costs, points, variants, winners)
        return leaf_at(fit_tree(("n",), points, agreed, variants), {"n": 3})

    assert choice_at_three(0.1) == 0
    assert choice_at_three(0.5) == 1
    assert choice_at_three(0.1, winners=(0, 1, 0)) == 1
    assert choice_at_three(0.1, variant=1) == 1


def test_the_binary_for_ragged_sizes_is_compiled_for_its_forecast(capture, tmp_path):
    script = tmp_path / "rows.py"
    script.write_text(ROWS.replace("(100, 200)", "(512, 768, 1001)"))
    found = capture(script)
    configs = [{"BLOCK": 1024, "num_warps": 1}]
    aligned = with_unseen_binaries({}, found.compiler, found.launches[:2], configs, math.inf)
    assert len(aligned) == 1
    ragged_launch = found.launches[0].at(found.launches[2].sizes)
    both = with_unseen_binaries(aligned, found.compiler, [ragged_launch], configs, math.inf)
    assert [max(vector_widths) for _, vector_widths in both] == [4, 1]
    aligned_facts, ragged_facts = both.values()
    assert aligned_facts != ragged_facts


def test_a_small_gain_is_taken_near_its_measurement_and_left_to_the_script_far_from_it():
    script, rival = configs = [{"BLOCK": 32}, {"BLOCK": 64}]
    points = np.array([[1024.0], [1040.0], [16384.0], [1025.0]])

    def choices(rival_cost):
        shape = TunedShape({"n": 1024}, {config_key(script): 1.0, config_key(rival): rival_cost}, script)
        forecasts = Forecasts(np.log([[1.0, rival_cost]] * 4), variants=np.array([0, 0, 0, 1]))
        expected = corrected(forecasts, points, [shape], configs)
        return wary_of_slowdowns(expected, script_columns=[0]).argmin(axis=1).tolist()

    assert choices(0.93) == [1, 1, 0, 0]
    assert choices(0.9) == [1, 1, 1, 0]
    assert choices(0.8) == [1, 1, 1, 1]


def test_a_gain_that_the_model_missed_reaches_other_code_only_if_it_is_gross():
    script, rival = configs = [{"BLOCK": 32}, {"BLOCK": 64}]
    points = np.array([[1024.0], [1025.0]])
    forecasts = Forecasts(np.zeros((2, 2)), variants=np.array([0, 1]))

    def choices(rival_cost):
        shape = TunedShape({"n": 1024}, {config_key(script): 1.0, config_key(rival): rival_cost}, script)
        expected = corrected(forecasts, points, [shape], configs)
        return wary_of_slowdowns(expected, script_columns=[0]).argmin(axis=1).tolist()

    assert choices(0.8) == [1, 0]
    assert choices(0.5) == [1, 1]


def test_a_forecast_at_another_batch_size_knows_the_loaded_lengths(capture):
    found = capture(CORPUS / "paged_decode.py", 2, 64)
    launch = found.launches[0]
    resized = launch.at(
        {name: 3 * size if name.endswith(".shape[0]") else size for name, size in launch.sizes.items()}
    )
    launches = [resized, replace(resized, repeats_contents=True)]
    blind, informed = found.compiler.analyse_each([(each, {}) for each in launches])
    assert blind.workload.assumptions
    assert not informed.workload.assumptions
