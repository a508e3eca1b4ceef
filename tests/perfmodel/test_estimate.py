from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectors.records.config import options_of
from hardware_specs import list_gpus, load_gpu
from perfmodel.calibration import shipped
from perfmodel.demand import Phase
from perfmodel.estimate import Batch, Code, estimate
from perfmodel.lowering.launch_traffic import launch_traffic
from perfmodel.lowering.plan import Plan
from perfmodel.program import Options
from perfmodel.timing import time_demand

H100 = load_gpu("H100")
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
options = st.builds(Options, st.sampled_from([1, 2, 4, 8, 16]), st.integers(1, 5))
sizes = st.sampled_from([32, 128])


def one(workload, gpu=H100, chosen=None):
    return estimate([(workload, chosen or Options(), None)], gpu)[0]


@quick
@given(gpu=st.sampled_from(list_gpus()), chosen=options, rows=sizes, columns=sizes)
def test_never_faster_than_the_data_sheet(workload, gpu, chosen, rows, columns):
    product = one(workload("matmul", BLOCK_M=rows, BLOCK_N=columns), gpu, chosen)
    assert product.time_us > 2 * 4096**3 / gpu.peak_tflops("fp16") / 1e6
    norm = one(workload("row_norm", COLUMNS=columns), gpu, chosen)
    assert norm.time_us > 2 * 2048 * 8192 * 4 / gpu.dram_bandwidth_gb_s / 1e3


@quick
@given(gpu=st.sampled_from(list_gpus()), chosen=options, columns=sizes, factor=st.floats(1, 4))
def test_more_bandwidth_is_never_slower(workload, gpu, chosen, columns, factor):
    analysed = workload("row_norm", COLUMNS=columns)
    faster = replace(gpu, dram_bandwidth_gb_s=factor * gpu.dram_bandwidth_gb_s)
    assert one(analysed, faster, chosen).time_us <= one(analysed, gpu, chosen).time_us


@quick
@given(
    gpu=st.sampled_from(list_gpus()),
    chosen=options,
    name=st.sampled_from(["matmul", "row_norm"]),
    share=st.floats(0.05, 1),
)
def test_less_work_in_each_program_is_never_slower(workload, gpu, chosen, name, share):
    demand = Batch([Code.of(Plan(workload(name), chosen, gpu), None, shipped())], shipped()).demand

    def scaled(record, names):
        return replace(record, **{name: share * getattr(record, name) for name in names})

    amounts = [field.name for field in fields(Phase) if field.name != "background_share"]
    smaller = replace(
        scaled(
            demand,
            [field.name for field in fields(demand) if "bytes" in field.name and field.name != "l1_bytes"],
        ),
        steady=scaled(demand.steady, amounts),
        unpipelined=scaled(demand.unpipelined, amounts),
    )
    for method in ("cold", "graph"):
        less, more = (time_demand(variant, gpu, shipped(), method).time_us for variant in (smaller, demand))
        assert less <= more * (1 + 1e-9)


def test_a_graph_is_quicker_only_for_data_that_stays_in_l2(workload):
    def speedup(analysed):
        cold, graph = (
            estimate([(analysed, Options(8), None)], H100, method)[0] for method in ("cold", "graph")
        )
        return (cold.time_us - cold.limits_us["launch"]) / (graph.time_us - graph.limits_us["launch"])

    assert speedup(workload("row_norm", 256, 4096, ROWS=1, COLUMNS=4096)) > 1.3
    assert speedup(workload("row_norm", 16384, 4096, ROWS=1, COLUMNS=4096)) < 1.05


@pytest.mark.parametrize(
    ("script", "gpu", "config"),
    [
        ("tiles", "H100", {"SIDE": 64, "num_warps": 1}),
        ("tiles", "H100", {"SIDE": 128, "num_warps": 16}),
        ("paged_decode", "H100", {"TOKEN_TILE": 64, "num_warps": 4, "num_stages": 4}),
        ("matmul", "MI300X", {"num_warps": 4, "num_stages": 1}),
        ("matmul", "MI300X", {"num_warps": 4, "num_stages": 3}),
    ],
)
def test_forecast_shared_memory_is_the_compilers(capture, workload, script, gpu, config):
    captured = capture(script, gpu=gpu)
    real = captured.compiler.build(captured.launches[0], [config])[0].facts
    forecast = one(workload(script, gpu=gpu, **config), load_gpu(gpu), options_of(config)).facts
    assert forecast.shared_bytes == pytest.approx(real.shared_bytes, rel=0.1)


@pytest.mark.parametrize(("tokens", "columns"), [(1, 16), (1, 256), (8, 16), (64, 32), (64, 256)])
def test_programs_that_only_pad_the_grid_read_nothing(workload, tokens, columns):
    analysed = workload("fused_moe", tokens, 64, 4, 1024, 2048, 16, 0, BLOCK_SIZE_N=columns, GROUP_SIZE_M=1)
    traffic = launch_traffic(Plan(analysed, Options(), H100), resident=2)
    weights_bytes = min(64, 4 * tokens) * 2 * 2048 * 1024 * 2
    assert traffic.first_read_bytes == pytest.approx(weights_bytes, rel=0.15)


@pytest.mark.parametrize("num_stages", [2, 3])
def test_an_unrolled_loop_is_not_counted_several_times(capture, workload, num_stages):
    shape, tiling = (16, 8, 2, 4096, 256, 16, 0), {"BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128}
    captured = capture("fused_moe", *shape)
    facts = captured.compiler.build(captured.launches[0], [{**tiling, "num_stages": num_stages}])[0].facts
    plan = Plan(workload("fused_moe", *shape, **tiling), Options(4, num_stages), H100)
    counted, forecast = (Code.of(plan, known, shipped()).mix[0]["tensor"] for known in (facts, None))
    assert counted == pytest.approx(forecast, rel=0.05)


def test_what_bounds_a_kernel(workload):
    assert one(workload("row_norm", ROWS=1, COLUMNS=4096), chosen=Options(8)).bound == "dram"
    assert one(workload("row_norm", 64, 96)).bound == "launch"
    big_tiles = workload("matmul", BLOCK_M=128, BLOCK_N=256, BLOCK_K=64)
    assert one(big_tiles, chosen=Options(8, 4)).bound == "tensor"


@pytest.mark.parametrize("chosen", [Options(4, 3), Options(2, 4)])
def test_forecast_resources_are_close_to_the_compiler(capture, workload, chosen):
    captured = capture("matmul")
    config = {"num_warps": chosen.num_warps, "num_stages": chosen.num_stages}
    real, forecast = (
        captured.compiler.build(captured.launches[0], [config])[0].facts,
        one(workload("matmul"), H100, chosen).facts,
    )
    assert forecast.shared_bytes == real.shared_bytes
    assert forecast.registers == pytest.approx(real.registers, rel=0.35)


def test_every_fitted_constant_is_within_its_physical_range():
    bounded = [field for field in fields(shipped()) if field.metadata]
    assert bounded
    for constant in bounded:
        low, high = constant.metadata["bounds"]
        assert low * 0.999 <= getattr(shipped(), constant.name) <= high * 1.001, constant.name


@pytest.mark.parametrize(("gpu", "is_bulk_copy"), [("H100", True), ("A100", False), ("MI300X", False)])
def test_a_hosts_descriptor_becomes_loads_of_single_elements_with_no_accelerator(workload, gpu, is_bulk_copy):
    plan = Plan(workload("features", kernel="described"), Options(), load_gpu(gpu))
    [index] = [index for index, access in enumerate(plan.workload.accesses) if access.host_descriptor]
    elements_per_thread = 32 * 64 / plan.threads
    assert plan.instructions_per_thread(index) == (1 if is_bulk_copy else elements_per_thread)
    assert plan.is_awaited_load(index) != is_bulk_copy
