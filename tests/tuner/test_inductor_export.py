"""`tuner export --format inductor`, whose module Inductor itself must obey."""

import json
from dataclasses import replace

import pytest

from tests.tuner.test_many_shapes import served
from tuner.store.winners import as_json, read_tuned

EXPORT = ("--format", "inductor", "--out", "table.py")


def tune(command, blocks, *sizes):
    command.kernels(
        command.script("fused"), "--space", f"XBLOCK={blocks}", "--space", "num_warps=1", "--", *sizes
    )


def launches_with_table(command, *sizes):
    command.environment["TABLE"] = "table.py"
    return served(command, *sizes, start="", script=command.script("fused"))


def test_inductor_launches_the_winner_in_place_of_its_only_configuration(interpreted):
    tune(interpreted, "16,128", 4096)
    assert interpreted(*EXPORT, verb="export").returncode == 0
    assert launches_with_table(interpreted, 4096, 1000) == [(32, 128), (8, 128)]

    table = interpreted.folder / "table.py"
    table.write_text(table.read_text().replace("H100", "A100"))
    assert launches_with_table(interpreted, 4096) == [(256, 16)]


def test_winners_that_one_entry_cannot_hold_are_left_out(interpreted):
    tune(interpreted, "32,256", 256, 8192)
    assert "different winners" in interpreted.refusal("export", *EXPORT, status=1)

    [winner, _] = read_tuned(interpreted.folder / ".tuner").winners
    for change, reason in [
        ({"XBLOCK": 8192}, "XBLOCK up to 4096"),
        ({"waves_per_eu": 2}, "its waves_per_eu"),
    ]:
        changed = replace(winner, config={**winner.config, **change})
        (interpreted.folder / "changed.json").write_text(as_json([changed]))
        assert reason in interpreted.refusal("export", *EXPORT, "--from", "changed.json", status=1)


def test_a_kernel_that_inductor_would_not_look_up_is_left_out(interpreted):
    interpreted.kernels(interpreted.script("generated"), "--budget", 2, "--", 256)
    assert "named as fused" in interpreted.refusal("export", *EXPORT, status=1)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_each_way_of_compiling_launches_the_exported_configurations(tuner):
    script = tuner.script("shipped")
    # A budget that does not cover Inductor's own list of a kernel would leave that kernel with no winner.
    kernels = tuner.kernels(script, "--budget", 12, "--", "compile")
    winners = read_tuned(tuner.folder / ".tuner").winners
    assert len(winners) == len(kernels), [kernel["notes"] for kernel in kernels]
    # Inductor would not pick 32 warps for all of them by itself.
    odd = [replace(winner, config={**winner.config, "num_warps": 32}) for winner in winners]
    (tuner.folder / "odd.json").write_text(as_json(odd))
    assert tuner(*EXPORT, "--from", "odd.json", verb="export").returncode == 0
    for way in ("compile", "compile", "cpp_wrapper", "aoti"):  # The second comes from Inductor's graph cache.
        done = tuner.python(script, way, "table.py")
        assert done.returncode == 0, done.stderr
        threads = [block for block, _ in json.loads(done.stdout.splitlines()[-1]).values()]
        assert threads == [32 * 32] * len(winners)
