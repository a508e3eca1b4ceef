"""The passes over a kernel's source: where each is offered, and that each keeps the kernel's result."""

import json
import random

import pytest

from collectors.compile.compiler import EvidenceQuestion
from collectors.records.transformations import joined
from collectors.source.edits import Unpatchable
from collectors.transforms.kernel_code import KernelCode
from collectors.transforms.passes import knob_settings, opened
from perfmodel.equivalence.evidence import Verdict

PERSISTENT = [{"persistent.programs": 4, "persistent.num_stages": 2}, {"persistent.tiles": 2}]
GROUPS = [{"order.group": 2}]


@pytest.fixture
def offered(capture):
    """A function that returns the transformations in all the moves of one of the kernels of a script."""

    def transformations(*arguments, gpu="H100"):
        captured = capture("fixed_choices", *arguments, gpu=gpu)
        [moves] = captured.compiler.moves(captured.launches[0], [{}])
        return {name: value for move in moves for name, value in move.items()}

    return transformations


CASES = [
    (("row_sums", "7", "5x50"), PERSISTENT, {"integers.fixed", "loop1.num_stages", "offsets.int32"}),
    (("product", "64", "40"), PERSISTENT, {"load2.descriptor", "order.width", "loop1.loop_unroll_factor"}),
    (("transpose", "40", "21"), GROUPS + PERSISTENT, {"order.group", "store1.unmasked"}),
]


def moves_run(command, arguments, extra_moves):
    command.environment["EXTRA_MOVES"] = json.dumps(extra_moves)
    done = command.python(command.script("every_move"), command.script("fixed_choices"), *arguments)
    assert done.returncode == 0, done.stderr
    return {name for line in done.stdout.splitlines() for name in json.loads(line)}


@pytest.mark.parametrize(("arguments", "extra_moves", "expected"), CASES)
def test_every_move_keeps_the_bits(interpreted, arguments, extra_moves, expected):
    assert expected <= moves_run(interpreted, arguments, extra_moves)


@pytest.mark.gpu
@pytest.mark.parametrize(("arguments", "extra_moves", "expected"), CASES)
def test_on_a_gpu_every_move_keeps_the_bits(tuner, arguments, extra_moves, expected):
    assert expected <= moves_run(tuner, arguments, extra_moves)


WIDE = """
import torch, triton, triton.language as tl

@triton.jit
def scramble(out, divisor: tl.int64, factor: tl.int64):
    at = tl.arange(0, 64)
    tl.store(out + at, (at * factor // divisor).to(tl.float32))

scramble[(1,)](torch.empty(64, device="cuda"), 7, {factor})
"""


@pytest.mark.parametrize(("factor", "fits"), [(1000, True), (2**32 + 1, False)])
def test_parameters_that_are_declared_wide_are_fixed_and_are_narrowed_if_all_fits(interpreted, factor, fits):
    (interpreted.folder / "wide.py").write_text(WIDE.format(factor=factor))
    interpreted.environment["EXTRA_MOVES"] = "[]"
    done = interpreted.python(interpreted.script("every_move"), "wide.py")
    assert done.returncode == 0, done.stderr
    assert f"divisor=7,factor={factor}" in done.stdout
    assert ("offsets.int32" in done.stdout) == fits


UNSIGNED = """
import torch, triton, triton.language as tl

@triton.jit
def is_valid(ids, out, count: tl.uint32):
    at = tl.arange(0, 64)
    tl.store(out + at + count, tl.load(ids + at) < count)

is_valid[(1,)](torch.arange(-8, 56, device="cuda", dtype=torch.int32), torch.zeros(256, device="cuda"), 40)
"""


def test_an_unsigned_parameter_stays_unsigned_when_it_is_fixed(capture, tmp_path):
    (tmp_path / "unsigned.py").write_text(UNSIGNED)
    captured = capture(tmp_path / "unsigned.py")
    question = EvidenceQuestion(captured.launches[0], joined({}, {"integers.fixed": "count=40"}))
    [evidence] = captured.compiler.evidence([question])
    assert evidence.verdict == Verdict.SAME


def test_an_integer_that_is_mere_data_is_never_fixed(offered):
    assert offered("row_sums", 7)["integers.fixed"] == "width=64"


@pytest.mark.parametrize(("arguments", "is_whole"), [(("product", 64), True), (("product", 40), False)])
def test_only_whole_tiles_lose_their_masks_or_get_descriptors(offered, arguments, is_whole):
    names = offered(*arguments)
    assert ("load1.unmasked" in names) == ("load1.descriptor" in names) == is_whole


def test_a_descriptor_follows_the_layout_and_needs_a_gpu_that_has_them(offered):
    assert offered("product", 64)["load2.descriptor"] == "b[32x64]by16x16.T"
    assert "load2.descriptor" not in offered("product", 64, gpu="A100")


def test_offsets_stay_wide_where_one_would_overflow(offered):
    assert "offsets.int32" in offered("row_sums", f"{2**15}x{2**16}")
    assert "offsets.int32" not in offered("row_sums", f"{2**15 + 1}x{2**16}")


def test_programs_that_take_tickets_keep_their_order(offered):
    assert not [name for name in offered("tickets", 40) if name.startswith(("order", "persistent"))]


LIBRARY = """
import triton, triton.language as tl

@triton.jit
def program_id(axis: int):
    return {body}
"""
USER = """
import torch, triton, triton.language as tl, ids

@triton.jit
def fill(out):
    tl.store(out + ids.program_id(1) * 4096 + ids.program_id(axis=0) * 64 + tl.arange(0, 64), 1.0)

fill[(64, 64)](torch.empty(64**3, device="cuda"))
"""


@pytest.mark.parametrize(
    ("body", "is_seen_through"),
    [("tl.program_id(axis).to(tl.int64)", True), ("63 - tl.program_id(axis).to(tl.int64)", False)],
)
def test_a_librarys_program_id_is_seen_through_only_if_it_just_casts(
    capture, tmp_path, body, is_seen_through
):
    (tmp_path / "ids.py").write_text(LIBRARY.format(body=body))
    (tmp_path / "user.py").write_text(USER)
    captured = capture(tmp_path / "user.py")
    [launch] = captured.launches
    [moves] = captured.compiler.moves(launch, [{}])
    of_ids = [
        move for move in moves if any(name.startswith(("order", "persistent", "offsets")) for name in move)
    ]
    questions = [EvidenceQuestion(launch, joined({}, move)) for move in of_ids]
    assert bool(of_ids) == is_seen_through
    assert all(evidence.verdict == Verdict.SAME for evidence in captured.compiler.evidence(questions))


def test_a_pipeline_across_a_store_is_refuted_at_the_scripts_own_line(capture):
    captured = capture("fixed_choices", "recurrence", 8)
    question = EvidenceQuestion(captured.launches[0], joined({}, {"loop1.num_stages": 3}))
    [evidence] = captured.compiler.evidence([question])
    lines = captured.launches[0].script.path
    number = int(evidence.detail.partition("fixed_choices.py:")[2].split()[0])
    assert evidence.verdict == Verdict.DIFFERENT
    with open(lines) as script:
        assert "(step - 1) * BLOCK" in script.readlines()[number - 1]


@pytest.mark.parametrize("seed", range(6))
def test_a_mask_is_dropped_exactly_when_no_element_is_outside(offered, seed):
    side = random.Random(seed).randrange(2, 12) * 4 + seed % 2
    assert ("load1.unmasked" in offered("transpose", side)) == (side % 8 == 0)


def test_other_sizes_get_the_kernel_as_it_is_written():
    chosen = {"integers.fixed": "n=64,k=3", "order.group": 8, "order.width": 4, "persistent.programs": 16}
    assert knob_settings(chosen, {"n": 64, "k": 3}, (32, 1, 1)).knobs["INTEGERS_FIXED"] == (64, 3)
    elsewhere = knob_settings(chosen, {"n": 64, "k": 5}, (9, 1, 1))
    assert (elsewhere.knobs, elsewhere.grid) == ({}, (9, 1, 1))


@pytest.mark.parametrize(
    ("body", "transformations", "reason"),
    [
        ("if n:\n        return\n    tl.program_id(0)", PERSISTENT[0], "returns early"),
        ("tl.program_id(n)", GROUPS[0], "axis that it computes"),
        ("program_x = tl.program_id(0)", GROUPS[0], "variable `program_x`"),
        (
            "for i in tl.range(n, num_stages=n):\n        pass",
            {"loop1.num_stages": 2},
            "computes `num_stages`",
        ),
        ("pass", {"loop1.vectorise": 2}, "no transformation"),
    ],
)
def test_code_that_a_pass_cannot_change_is_refused(body, transformations, reason):
    with pytest.raises(Unpatchable, match=reason):
        opened(KernelCode({"kernel": f"def kernel(n):\n    {body}\n"}, tl="tl"), transformations)
