import statistics
from collections import defaultdict

import pytest

from hardware_specs import load_gpu
from tuner.backends.registry import infer_space
from tuner.search.predictor import Predictor
from tuner.search.proposers import BATCH, SAMPLED_TILINGS, Sampler
from tuner.space.space import combinations, tiling_of

H100 = load_gpu("H100")


@pytest.fixture
def pool(capture):
    def build(name, kernel=None, checked=False, **overrides):
        found = capture(name)
        launch = next(launch for launch in found.launches if kernel in (None, launch.kernel))
        return Predictor(found.compiler, H100).pool(
            launch, infer_space(launch, found.compiler, H100, overrides, checked)
        )

    return build


@pytest.mark.parametrize(
    ("script", "kernel", "name", "reason"),
    [
        ("host_grid", None, "BLOCK", "host's grid"),
        ("constants", "partial_sums", "A", "sizes a buffer"),
        ("constants", "dequantise", "BLOCK", "reads outside `scales`"),
        ("constants", "dequantise", "C", "may change the answer"),
        ("constants", "dequantise", "D", "is no block size"),
        ("constants", "whole_row", "A", "must cover"),
        ("matmul", None, "EVEN_K", "heuristics"),
        ("opaque", "interleaves", "A", "changes the values in `y`"),
        ("opaque", "seeds_each_program", "A", "changes the values in `y`"),
        ("opaque", "scales_each_block", "A", "changes the values in `y`"),
        ("opaque", "sorts_each_block", "A", "changes the values in `y`"),
        ("opaque", "branches", "A", "leaves part of `y` unwritten"),
        ("opaque", "locks", "A", "leaves part of `y` unwritten"),
        ("opaque", "scatters_rows", "A", "leaves part of `y` unwritten"),
        ("opaque", "sums_maxima", "A", "needs a GPU"),
    ],
)
def test_frozen_with_a_reason(pool, script, kernel, name, reason):
    space = pool(script, kernel).space
    assert reason in space.frozen[name]
    assert name not in space.values
    assert {"num_warps", "num_stages"} <= set(space.values)


@pytest.mark.parametrize(("script", "kernel"), [("constants", "dequantise"), ("constants", "grid_stride")])
def test_a_block_size_is_found_whatever_its_name(pool, script, kernel):
    assert {64, 256, 4096} <= set(pool(script, kernel).space.values["A"])


@pytest.mark.parametrize("kernel", ["seeds_each_element", "calls_a_library", "sums", "scans_rows"])
def test_a_size_that_keeps_the_answer_is_tuned_with_no_gpu(pool, kernel):
    space = pool("opaque", kernel).space
    assert {32, 128, 512} <= set(space.values["A"])
    assert not space.unproven


def test_what_the_cpu_cannot_settle_is_left_to_a_gpu(pool):
    space = pool("opaque", "sums_maxima", checked=True).space
    assert {32, 128} <= set(space.values["A"])
    assert set(space.unproven) == {("A", "below"), ("A", "above")}


def test_reading_less_of_an_input_is_no_fault_if_the_outputs_are_the_same(pool):
    found = pool("moe_gemm")
    [narrow] = found.offer_tilings([{"COL_BLOCK": 32, "DEPTH_BLOCK": 64}], "")[:1]
    assert not narrow.footprint_mismatch
    assert "ROW_BLOCK" in found.space.frozen


@pytest.mark.parametrize(("gpu", "values"), [("B200", (False, True)), ("A100", None)])
def test_warp_specialisation_joins_the_space_where_the_target_has_it(capture, gpu, values):
    found = capture("specialised", gpu=gpu)
    space = infer_space(found.launches[0], found.compiler, load_gpu(gpu), {})
    assert space.values.get("A") == values
    assert "B" in space.frozen


def test_a_listed_space_is_widened(pool):
    values = pool("matmul").space.values
    assert values["BLOCK_M"] == values["BLOCK_K"] == (16, 32, 64, 128, 256)
    assert {1, 8, 16} <= set(values["GROUP_M"])


def test_an_override_thaws_a_frozen_parameter(pool):
    space = pool("host_grid", BLOCK=(512, 1024)).space
    assert space.values["BLOCK"] == (512, 1024)
    assert not space.frozen


@pytest.mark.parametrize(
    ("kernel", "cause"), [("skips", "leaves part of `y` unwritten"), ("overruns", "writes outside `y`")]
)
def test_sizes_that_need_the_missing_mask_are_suspect(pool, kernel, cause):
    found = pool("missing_mask", kernel).offer_tilings([{"BLOCK": 1024}, {"BLOCK": 2048}], "")
    assert {candidate.config["BLOCK"]: candidate.footprint_mismatch for candidate in found} == {
        1024: None,
        2048: cause,
    }


@pytest.mark.slow
def test_a_large_space_is_sampled_repeatably_towards_fast_forecasts(pool):
    first, second = pool("matmul"), pool("matmul")
    for sampled in (first, second):
        Sampler(seed=3).start(sampled)
    assert [candidate.config for candidate in first.candidates] == [
        candidate.config for candidate in second.candidates
    ]
    tilings = len({str(tiling_of(candidate.config)) for candidate in first.candidates})
    assert SAMPLED_TILINGS / 2 < tilings < combinations(first.space.tiling_values) / 2
    by_tiling = defaultdict(list)
    for candidate in first.candidates:
        by_tiling[str(tiling_of(candidate.config))].append(candidate.cost)
    times = list(map(min, by_tiling.values()))
    at_random, guided = times[: 2 * BATCH], times[3 * BATCH :]
    assert statistics.median(guided) < 0.9 * statistics.median(at_random)
