"""A constant that follows the length does not make a family for each length."""

import runpy
import subprocess

import torch

from tests.tuner.test_many_shapes import ONLY_BLOCKS, served
from tuner.rules.size_constants import with_joined_families


def tune(interpreted, *arguments, script=None):
    script = script or interpreted.script("constant_lengths")
    return interpreted.document("run", script, *ONLY_BLOCKS, "--space", "BLOCK=32,128", "--", *arguments)


def programs(interpreted, *arguments, **options):
    """The number of programs of each served launch. The script's own block is 32, and the best is 128."""
    return [count for count, _ in served(interpreted, *arguments, **options)]


def test_one_rule_serves_exports_and_patches_every_length_and_a_later_run_widens_it(interpreted):
    (script := interpreted.folder / "own.py").write_text(interpreted.script("constant_lengths").read_text())
    [rule] = tune(interpreted, "masked", 1001, 2048, script=script)["rules"]
    assert rule["size_constants"] == ["N"]
    assert programs(interpreted, "masked", 1501, 9000, script=script) == [12, 282]

    tune(interpreted, "masked", 4000, script=script)
    assert programs(interpreted, "masked", 1501, 9000, script=script) == [12, 71]

    assert interpreted("--format", "python", "--out", "rules.py", verb="export").returncode == 0
    choose = runpy.run_path(str(interpreted.folder / "rules.py"))["masked_config"]
    tensors = {"x": torch.empty(1501), "y": torch.empty(1501)}
    assert choose({**tensors, "N": 1501}).kwargs == {"BLOCK": 128}
    assert choose({**tensors, "N": 1500}) is None

    patch = interpreted("--format", "patch", verb="export").stdout
    (interpreted.folder / "own.patch").write_text(patch)
    subprocess.run(["git", "apply", "own.patch"], cwd=interpreted.folder, check=True)
    assert programs(interpreted, "masked", 1501, start="", script=script) == [12]


def test_a_path_that_a_constant_length_chooses_is_guarded(interpreted):
    [rule] = tune(interpreted, "short_cut", 1000, 2048)["rules"]
    assert rule["size_constants"] == ["N"]
    script = interpreted.script("constant_lengths")
    assert programs(interpreted, "short_cut", 1000, 15 * 96, 17 * 96, script=script) == [8, 45, 51]


def test_a_constant_that_shapes_a_tile_keeps_its_families_apart(capture):
    found = capture("constant_lengths", "whole_rows", 64, 128, 256)
    launches = with_joined_families(found.launches, (), found.compiler)
    assert len({launch.family for launch in launches}) == 3
