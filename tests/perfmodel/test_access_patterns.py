"""Demand that follows from floats, loaded bounds, masks and the lanes of a warp."""

import pytest

from hardware_specs import load_gpu
from perfmodel.calibration import shipped
from perfmodel.estimate import Code
from perfmodel.lowering.instructions import CLASSES
from perfmodel.lowering.plan import Plan
from perfmodel.program import Options


def code_of(workload, facts=None):
    return Code.of(Plan(workload, Options(), load_gpu("H100")), facts, shipped())


def test_an_address_computed_from_floats_is_followed(workload):
    analysed = workload("patterns", kernel="resample")
    assert not analysed.assumptions
    assert analysed.accesses[0].sectors == 256 * 0.5 * 4 / 32
    assert not analysed.footprint.reads["x"].exact


def test_a_loaded_displacement_leaves_an_address_local(workload):
    analysed = workload("patterns", kernel="resample", DISPLACED=True)
    assert "unknown data" in analysed.assumptions[0]
    assert analysed.accesses[1].sectors == 256 * 0.5 * 4 / 32


def test_a_loop_runs_to_the_largest_bound_of_a_tile_and_its_rows_stay_in_l1(workload):
    analysed = workload("patterns", kernel="longest_row")
    assert analysed.loops[0].iterations == 100
    assert code_of(analysed).demand().unpipelined.l2_read_bytes < 1.5 * 64 * 100 * 4


def test_a_mask_that_may_cut_a_vector_forbids_it(workload):
    load, _ = workload("patterns", kernel="masked_copy").accesses
    assert load.vector_elements == 1
    assert load.requests[-1].lines == pytest.approx(4 * load.lines, rel=0.05)


def test_lanes_that_update_one_address_take_turns(workload):
    _, atomic = workload("patterns", kernel="pairs_add").accesses
    assert (atomic.sectors, atomic.requests[0].updates) == (8, 16)


def test_neighbouring_columns_read_each_sector_from_dram_once(workload):
    demand = code_of(workload("patterns", kernel="columns")).demand()
    assert demand.first_read_bytes == pytest.approx(300 * 2048 * 4, rel=0.02)


def test_loads_that_are_repeated_for_a_broadcast_are_not_taken_for_unrolling(capture, workload):
    captured = capture("patterns")
    [build] = captured.compiler.build(captured.launches[-1], [{}])
    _, body = build.facts.regions
    mix = code_of(workload("patterns", kernel="distances"), build.facts).mix
    assert body.counts["load"] > 4
    assert sum(mix[0][name] for name in CLASSES) == 256 / 8 * sum(body.counts.values())


def test_branches_that_end_in_unlike_stores(workload):
    assert [access.count for access in workload("patterns", kernel="either_store").accesses] == [0.5, 0.5]


def test_the_slow_path_of_a_sine_is_not_counted(capture, workload):
    captured = capture("patterns")
    [build] = captured.compiler.build(captured.launches[-2], [{}])
    mix = code_of(workload("patterns", kernel="rotated"), build.facts).mix
    assert build.facts.regions[1].counts["double"] == 1
    assert mix[0]["double"] == 0
    assert 10 < mix[0]["float"] / 100 < 30
