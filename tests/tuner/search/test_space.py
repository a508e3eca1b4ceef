import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectors.errors import InputError
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space
from tuner.search.predictor import Predictor
from tuner.search.proposers import Neighbours, Sampler
from tuner.space.constraints import parse_constraint
from tuner.space.overrides import parse_overrides
from tuner.space.space import SAMPLED_VARIANTS, Space

THOUSAND = tuple(range(1, 1001))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("A * B <= 32 and not A == B", True),
        ("1 < A < B < 8", False),
        ("min(A, B) ** 2 == 16 or A % 3", True),
        ("MODE == 'fast' and DIM // A == 16", True),
        ("A / (B - 8) > 0", False),
        ("9 ** 9 ** 9 > A", False),
    ],
)
def test_constraints(text, holds):
    assert parse_constraint(text, {"DIM": 64}).holds({"A": 4, "B": 8, "MODE": "fast"}) == holds


@pytest.mark.parametrize(
    "text", ["__import__('os')", "A.real", "A = 1", "[A]", "", "(" * 400, "A" * 501, "'x' * A"]
)
def test_a_constraint_is_not_code(text):
    with pytest.raises(InputError, match="constraint"):
        parse_constraint(text).holds({"A": 4})


def test_ranges():
    assert parse_overrides(["A=1..3, 8", "B=16..64:24"]) == {
        "A": ["1", "2", "3", "8"],
        "B": ["16", "40", "64"],
    }
    for text in ("A=5..1", "A=1..1000000000000"):
        with pytest.raises(InputError, match="Give from 1 to 100,000"):
            parse_overrides([text])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.text(max_size=3))
def test_a_billion_combinations_are_sampled_within_a_tight_constraint(seed):
    space = Space(dict.fromkeys("ABC", THOUSAND), constraints=(parse_constraint("A + B + C == 1000"),))
    drawn = space.tilings(20, seed)
    assert len(drawn) == 20
    assert {sum(config.values()) for config in drawn} == {1000}
    assert drawn == space.tilings(20, seed)


def test_many_options_are_sampled_and_long_lists_have_long_steps():
    space = Space({"A": (1,), "maxnreg": THOUSAND, "num_stages": THOUSAND})
    assert len(space.expand({"A": 1})) == SAMPLED_VARIANTS
    assert [neighbour["maxnreg"] - 500 for neighbour in space.neighbours({"maxnreg": 500})] == [
        -125,
        -15,
        -1,
        1,
        15,
        125,
    ]


@pytest.mark.parametrize(
    ("script", "gpu", "options"),
    [
        ("in_place", "H100", set()),
        ("matmul", "H100", {"maxnreg"}),
        ("descriptor_gemm", "H100", {"maxnreg", "num_ctas"}),
        ("matmul", "MI300X", {"waves_per_eu", "matrix_instr_nonkdim", "kpack"}),
    ],
)
def test_rare_options_are_offered_where_they_apply_and_compile(capture, script, gpu, options):
    found = capture(script, gpu=gpu)
    launch = found.launches[0]
    space = infer_space(launch, found.compiler, load_gpu(gpu), {})
    assert set(space.rare_defaults) == options
    changes = [{**space.rare_defaults, name: space.values[name][-1]} for name in options]
    assert all(build.status == "ok" for build in found.compiler.build(launch, changes))


def test_a_cap_on_registers_is_proposed_where_it_frees_room_for_another_program(capture):
    found = capture("matmul")
    own = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 32, "num_warps": 4, "num_stages": 2, "maxnreg": 0}
    space = Space(
        {**{name: (value,) for name, value in own.items()}, "maxnreg": (0, 64, 128)},
        rare_defaults={"maxnreg": 0},
    )
    pool = Predictor(found.compiler, load_gpu("H100")).pool(found.launches[0], space)
    pool.compile(leaders := pool.add([own]))
    Neighbours().follow(pool, leaders)
    pool.compile(pool.candidates)
    free, capped = (candidate.build.facts.registers for candidate in pool.candidates)
    assert free > 128 >= capped


def test_what_the_script_prunes_is_marked_and_its_hook_sees_each_candidate(capture):
    found = capture("pruned")
    space = Space({"BLOCK": (64, 256, 1024, 4096), "num_warps": (2, 8)})
    pool = Predictor(found.compiler, load_gpu("H100")).pool(found.launches[0], space)
    Sampler(0).start(pool)
    kept = [tuple(candidate.config.values()) for candidate in pool.candidates if not candidate.pruned]
    assert kept == [(64, 2), (256, 2), (256, 8), (1024, 2), (1024, 8)]
    assert {candidate.analysis.detail for candidate in pool.candidates} == {
        "",
        "ValueError: the hook saw 4096",
    }
