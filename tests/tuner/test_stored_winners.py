"""Which stored winners a new one replaces."""

from dataclasses import replace
from pathlib import Path

import pytest

from tuner.store.database import Store
from tuner.store.winners import read_winners
from tuner.winners.winner import CHECK_VERSION, Winner

NEW = Winner(
    kernel="attend",
    site="kernel:new",
    signature="float16[64, 64]",
    scalars="n=64",
    gpu="H100",
    device_name="NVIDIA H100 80GB HBM3",
    triton_version="3.6.0",
    timing="cold",
    config={"BLOCK": 128, "num_warps": 8},
    time_us=1.0,
    baseline_us=2.0,
    constants={"BLOCK": 64, "CAUSAL": True},
    source="attend.py:1",
    source_digest="",
    check_version=CHECK_VERSION,
)


@pytest.mark.parametrize(
    ("kind", "old_constants", "is_kept"),
    [
        ("kernel", {"CAUSAL": True, "BLOCK": 64}, False),
        ("kernel", {"BLOCK": 64, "CAUSAL": False}, True),
        ("kernel", {"BLOCK": 32, "CAUSAL": True}, True),
        ("kernel", {"BLOCK": 64}, True),
        ("autotuner", {"BLOCK": 32, "CAUSAL": True}, False),  # The autotuner chose BLOCK.
        ("autotuner", {"BLOCK": 64, "CAUSAL": False}, True),
    ],
)
def test_an_outdated_winner_is_replaced_only_by_one_for_its_call(tmp_path, kind, old_constants, is_kept):
    store = Store(tmp_path / "results.sqlite")
    outdated = replace(NEW, site=f"{kind}:old", constants=old_constants, check_version=0)
    new = replace(NEW, site=f"{kind}:new")
    store.save_winner(outdated)
    store.save_winner(new)
    call_digests = [winner.site for winner in read_winners(store.path)]
    assert call_digests == ([outdated.site, new.site] if is_kept else [new.site])


def test_show_sends_the_results_of_an_earlier_release_to_be_checked_again(tuner):
    shown = tuner("--from", Path(__file__).parents[1] / "formats/winners-2.json", verb="show").stdout
    assert shown.rstrip().endswith("tuner run SCRIPT")
