"""Relations that a few shapes fit by chance do not keep a rule from other shapes, and real ones do."""

import runpy

import pytest
import torch

from tuner.rules.coincidences import tested_relations as relations_of

SCRIPT = """
import sys, torch, triton, triton.language as tl

@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

@triton.jit
def tile_sums(x, sums, length, tiles, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(x + tl.program_id(1) * length + at, mask=at < length, other=0.0)
    tl.store(sums + tl.program_id(1) * tiles + tl.program_id(0), tl.sum(tile))

for shape in sys.argv[2:]:
    batch, length = map(int, shape.split("x"))
    x = torch.rand(batch, length, device="cuda")
    out = torch.empty_like(x)
    if sys.argv[1] == "count":
        double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), BLOCK=32)
    elif sys.argv[1] == "grid_reads_shape":
        double[lambda meta: (len(x) * triton.cdiv(x.shape[1], meta["BLOCK"]),)](x, out, x.numel(), BLOCK=32)
    else:
        tiles = triton.cdiv(length, 32)
        tile_sums[(tiles, batch)](x, x.new_empty(batch, tiles), length, tiles, BLOCK=32)
"""
BY_CHANCE = ("8x1024", "2x200", "4x512")
"""Each batch is the count of its length's tiles of 128."""
IN_PROPORTION = ("8x1024", "2x256", "4x512")


@pytest.mark.parametrize(
    ("kind", "shapes", "axes"),
    [
        ("count", BY_CHANCE, {"n"}),
        ("count", IN_PROPORTION, {"n"}),
        ("grid_reads_shape", BY_CHANCE, {"x.shape[0]", "x.shape[1]"}),
        ("grid_reads_shape", IN_PROPORTION, {"x.shape[0]", "x.shape[1]"}),
        ("tile_sums", BY_CHANCE, {"x.shape[0]", "length"}),
    ],
)
def test_the_axes_are_the_sizes_that_the_kernel_follows(capture, tmp_path, kind, axes, shapes):
    (script := tmp_path / "sizes.py").write_text(SCRIPT)
    found = capture(script, kind, *shapes, "6x777")
    *seen, unseen = [launch.sizes for launch in found.launches]
    relations = relations_of(found.launches[0], seen, found.compiler)
    assert set(relations.axes) == axes
    completed = relations.complete(relations.on_axes(unseen))
    assert all(completed[name] == unseen[name] for name in completed.keys() & unseen.keys())


def test_a_kernel_that_sees_only_a_count_is_served_and_exported_at_any_shape(interpreted):
    (script := interpreted.folder / "sizes.py").write_text(SCRIPT)
    space = ("--space", "BLOCK=32,256", "--space", "num_warps=4", "--space", "num_stages=3")
    interpreted.document("run", script, *space, "--report", "report.html", "--", "count", *BY_CHANCE)

    del interpreted.environment["INTERPRETED_GPU"]
    picks = interpreted.document("pick", script, "--gpu", "H100", "--", "count", "6x777", "1000x3")["kernels"]
    assert [(pick["source"], pick["config"]["BLOCK"]) for pick in picks] == [("rule", 256)] * 2

    assert interpreted("--format", "python", "--out", "rules.py", verb="export").returncode == 0
    choose = runpy.run_path(str(interpreted.folder / "rules.py"))["double_config"]
    x = torch.empty(1000, 3)
    assert choose({"x": x, "out": torch.empty_like(x), "n": 3000}).kwargs == {"BLOCK": 256}
    assert choose({"x": x, "out": torch.empty_like(x), "n": 2000}) is None
