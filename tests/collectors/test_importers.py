import gzip
import json

import pytest

from collectors.dataset.importers import import_file
from collectors.dataset.rows import read_rows
from collectors.errors import InputError
from collectors.records.outcomes import Status

CACHE = {
    "device_name": "NVIDIA A100-PCIE-40GB",
    "kernel_name": "blur",
    "problem_size": [64, 32],
    "tune_params_keys": ["block"],
    "cache": {
        "16": {"block": 16, "time": 2.0, "times": [1.0, 1.0, 4.0], "GFLOP/s": 5},
        "32": {"block": 32, "time": "CompilationFailedConfig"},
        "64": {"block": 64, "time": 1e20},
    },
}
MOE = (
    "weight_type,M,E,topk,H,N,BLOCK_SIZE_M,BLOCK_SIZE_N,BLOCK_SIZE_K,GROUP_SIZE_M,num_warps,num_stages,avg_duration\n"
    "w13,8,4,2,256,128,16,64,32,1,4,2,7.5\n"
)


def imported(path, content, gpu=None):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return import_file(path, gpu)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CACHE),
        json.dumps(CACHE).removesuffix("}}") + ",\n",
        gzip.compress(json.dumps(CACHE).encode("utf-8-sig")),
    ],
    ids=["closed", "interrupted", "packed"],
)
def test_a_kernel_tuner_cache(tmp_path, content):
    rows = imported(tmp_path / "c.json", content)
    assert [(row.config, row.status, row.time_us) for row in rows] == [
        ({"block": 16}, Status.OK, 1000),
        ({"block": 32}, Status.COMPILE_ERROR, None),
        ({"block": 64}, Status.CRASH, None),
    ]
    assert (rows[0].gpu, rows[0].shape) == ("A100-PCIe-40GB", "64 32")


def test_t4_results_take_their_unit_and_their_gpu_from_around_them(tmp_path):
    results = [
        {
            "configuration": {"tile": 2},
            "invalidity": "correct",
            "measurements": [{"name": "time", "value": 3}],
        },
        {"configuration": {"tile": 4}, "invalidity": "correctness"},
    ]
    content = json.dumps({"metadata": {"timeunit": "miliseconds"}, "results": results})
    rows = imported(tmp_path / "blur_MI250X.json", content)
    assert [(row.gpu, row.status, row.time_us) for row in rows] == [
        ("MI250X", Status.OK, 3000),
        ("MI250X", Status.WRONG_RESULT, None),
    ]
    with pytest.raises(InputError, match="--gpu"):
        imported(tmp_path / "blur.json", content)
    assert imported(tmp_path / "blur_T4.json", content, "l4")[0].gpu == "L4"
    with pytest.raises(InputError, match="--gpu"):  # That is the format's name.
        imported(tmp_path / "blur_T4.json", content)


def test_a_dejavu_cache(tmp_path):
    key = "('64', 'torch.float16')"
    document = {
        "signature": "JITFunction(library.module:scan)",
        "keys": ["width"],
        "cache": {key: "BLOCK: 32, EARLY: False, num_warps: 4, maxnreg: None"},
        "timings": {key: [0.005]},
        "timings_data": {"cuda_graphs": True},
    }
    [row] = imported(tmp_path / "AMD_Instinct_MI300X" / "cache.json", json.dumps(document))
    assert (row.gpu, row.kernel, row.shape, row.method, row.time_us) == (
        "MI300X",
        "scan",
        "width=64",
        "graph",
        5,
    )
    assert row.config == {"BLOCK": 32, "EARLY": False, "num_warps": 4}


def test_moe_rows_get_what_the_model_reads_and_are_not_doubled(tuner):
    (tuner.folder / "moe_dse_PRO6000S_top3.csv").write_text(MOE)
    for _ in range(2):
        tuner.document("import", "moe_dse_PRO6000S_top3.csv", "--out", "d")
    [row] = read_rows([tuner.folder / "d"])
    assert (row.gpu, row.time_us, row.options.num_stages) == ("RTX-PRO-6000", 7.5, 2)
    assert row.workload.dots[0].shape == (1, 16, 64, 32)
    assert row.facts.regions


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"hello": 1}', "no known format"),
        ('{"results": [{"configuration": 3}]}', "malformed entry"),
        ('{"results": []}', "no results"),
        ('{"cache": {"a', "not valid JSON"),
        ("M,E,topk,H,N,avg_duration\n1,8,2,64,64,3.5", "moe_dse"),
        (MOE.replace("7.5", "0"), "above zero"),
        (gzip.compress(MOE.encode(), mtime=0)[:40], "damaged gzip"),
    ],
)
def test_what_cannot_be_imported(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path / "A40.txt", content)
