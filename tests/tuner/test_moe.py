import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.records.machine import Machine
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.export.moe import as_moe_files
from tuner.export.moe_engines import find_engine
from tuner.export.moe_files import TOKEN_COUNTS, MoeFile, read_entries
from tuner.export.moe_folder import MoeFolder
from tuner.inference.hugging_face import Experts, read_experts
from tuner.moe import tune
from tuner.moe.backend_choice import backend_choice
from tuner.moe.layer import layer_on_one_gpu
from tuner.moe.operands import make_products
from tuner.moe.records import MoeRequest
from tuner.moe.routing import choose_experts, sort_slots
from tuner.moe.space import values_to_try
from tuner.results import Choice, KernelResult, RunResult
from tuner.winners.winner import Winner

H100 = "NVIDIA H100 80GB HBM3"
NAME = "E=8,N=3584,device_name=NVIDIA_H100_80GB_HBM3"
BLOCKS = {"BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}
ENTRY = {"BLOCK_SIZE_M": 16, **BLOCKS}
MODEL = {"hidden_size": 256, "moe_intermediate_size": 256, "num_experts": 4, "num_experts_per_tok": 2}
DEEPSEEK = Experts(256, 1, 8, 7168, 2048, "bf16", "fp8_w8a8", (128, 128))
SGLANG = "sglang/srt/layers/moe/moe_runner/triton_utils"
VLLM = "vllm/model_executor/layers/fused_moe"
PLATFORMS = """
class UnspecifiedPlatform: ...
class PlatformEnum: CUDA, ROCM = 1, 2
"""


@pytest.mark.parametrize(
    ("fields", "vllm", "sglang"),
    [
        ({}, "NVIDIA_H100_80GB_HBM3", "NVIDIA_H100_80GB_HBM3"),
        ({"device_name": "NVIDIA H200 NVL"}, "NVIDIA_H200", "NVIDIA_H200_NVL"),
        ({"device_name": "NVIDIA GH200 480GB"}, "NVIDIA_GH200_480GB", "NVIDIA_GH200_480GB"),
        ({"device_name": "AMD Instinct MI300X VF"}, "AMD_Instinct_MI300X", "AMD_Instinct_MI300X_VF"),
        ({"device_name": "AMD Instinct MI325X VF"}, "AMD_Instinct_MI325X", "AMD_Instinct_MI325X_VF"),
        ({"device_name": "G", "dtype": "int8_w8a16"}, "G,dtype=int8_w8a16", "G,dtype=int8_w8a16"),
        (
            {"device_name": "G", "dtype": "int8_w8a8", "per_channel": True},
            "G",
            "G,dtype=int8_w8a8,per_channel_quant=True",
        ),
        (
            {"device_name": "G", "dtype": "fp8_w8a8", "block_shape": (128, 64)},
            "G,dtype=fp8_w8a8,block_shape=[128,64]",
            "G,dtype=fp8_w8a8,block_shape=[128, 64]",
        ),
    ],
)
def test_files_have_the_paths_that_the_engines_look_up(fields, vllm, sglang):
    file = replace(MoeFile("vllm", H100, "3.6.0+git1f2", 8, 512, "bf16"), **fields)
    assert [Path(path).name for path in file.texts({})] == [f"E=8,N=512,device_name={vllm}.json"]
    assert list(replace(file, engine="sglang").texts({})) == [
        f"configs/triton_3_6_0/E=8,N=512,device_name={sglang}{ending}.json" for ending in ("", "_down")
    ]


def winner(signature, config=BLOCKS, scalars="", site="kernel:1", **constants):
    """Read as it was stored before winners had `tensors`."""
    fields = ("k", site, signature, scalars, "H100", H100, "3.6.0", "cold", config, 1.0, 2.0)
    return Winner.from_json(vars(Winner(*fields, {"BLOCK_SIZE_M": 16, **constants}, "", "")))


def first(tokens, **fields):
    return winner(f"bfloat16[{tokens}, 4096], bfloat16[8, 7168, 4096], int32[9]", top_k=2, **fields)


def second(tokens, **fields):
    return winner(f"bfloat16[{2 * tokens}, 3584], bfloat16[8, 4096, 3584]", **fields)


def exported(winners, engine):
    warnings = []
    files = as_moe_files(winners, engine, warnings.append)
    return {Path(name).name: json.loads(text) for name, text in files.items()}, "\n".join(warnings)


def test_an_export_holds_the_first_product_and_warns_of_what_was_not_tuned():
    files, warnings = exported([first(64), first(8), first(8), second(64)], "vllm")
    assert {name: list(file.items()) for name, file in files.items()} == {
        f"{NAME}.json": [("8", ENTRY), ("64", ENTRY)]
    }
    for warning in (
        "counts: 1, 2, 4, 16, 24, 32, 48, 96,",
        "own BLOCK_SIZE_M,",
        "alone: 8, 64.",
        "out 1 win",
    ):
        assert warning in warnings


def test_sglang_gets_the_second_products_winner_only_if_it_sorts_tokens_alike():
    other = BLOCKS | {"num_warps": 8}
    winners = [first(8), first(64), second(8, config=other), second(64, config=other, BLOCK_SIZE_M=32)]
    files, warnings = exported(winners, "sglang")
    assert files[f"{NAME}.json"] == {"8": ENTRY, "64": ENTRY}
    assert files[f"{NAME}_down.json"] == {"8": ENTRY | other, "64": ENTRY}
    assert "alone: 64." in warnings


def test_the_commands_own_winners_export_to_their_engine_with_no_warning():
    scalars = "engine=sglang, version=1, group_n=128, group_k=64, per_channel_quant=False"
    winners = [
        winner(f"float8_e4m3fn[{tokens}, 512], float8_e4m3fn[4, 256, 512]", ENTRY, scalars, "host:1")
        for tokens in TOKEN_COUNTS
    ]
    files, warnings = exported(winners, "sglang")
    name = "E=4,N=128,device_name=NVIDIA_H100_80GB_HBM3,dtype=fp8_w8a8,block_shape=[128, 64].json"
    assert (len(files[name]), warnings) == (18, "")
    with pytest.raises(InputError, match="no winner is of a fused-MoE kernel for vllm"):
        exported([*winners, winner(""), second(8, MUL_ROUTED_WEIGHT=True)], "vllm")


def test_an_int8_file_for_vllm_goes_where_no_16_bit_model_reads_it():
    winners = [winner(f"{dtype}[1, 512], {dtype}[4, 256, 512]") for dtype in ("int8", "bfloat16")]
    name = "E=4,N=128,device_name=NVIDIA_H100_80GB_HBM3.json"
    assert list(as_moe_files(winners, "vllm", print)) == [f"int8_w8a8/{name}", name]


def test_an_ungated_layer_is_exported_under_its_own_width():
    ungated = winner("bfloat16[1, 512], bfloat16[4, 256, 512]", ENTRY, "gated=False", "host:1")
    assert list(exported([ungated], "vllm")[0]) == ["E=4,N=256,device_name=NVIDIA_H100_80GB_HBM3.json"]


def compressed(weights, activations):
    group = {"weights": {"num_bits": 8, **weights}, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        (None, ("bf16", "", None)),
        ({"quant_method": "fp8"}, ("fp8_w8a8", "tensor", None)),
        ({"quant_method": "fp8", "weight_block_size": [128, 64]}, ("fp8_w8a8", "block", (128, 64))),
        (
            compressed({"type": "float", "strategy": "channel"}, {"num_bits": 8}),
            ("fp8_w8a8", "channel", None),
        ),
        (compressed({"type": "int", "strategy": "channel"}, {"num_bits": 8}), ("int8_w8a8", "channel", None)),
        (compressed({"type": "int", "strategy": "channel"}, None), ("int8_w8a16", "channel", None)),
    ],
)
def test_the_dtype_and_scales_default_to_the_checkpoints(tmp_path, scheme, expected):
    (tmp_path / "config.json").write_text(json.dumps({"text_config": MODEL, "quantization_config": scheme}))
    layer = layer_on_one_gpu(read_experts(tmp_path))
    assert (layer.dtype, layer.scales, layer.block_shape) == expected


def checkpoint(folder, beside=None, **fields):
    (folder / "config.json").write_text(json.dumps(MODEL | fields))
    for name, document in (beside or {}).items():
        (folder / name).write_text(json.dumps(document))
    return read_experts(folder)


def test_a_scheme_beside_the_config_is_read(tmp_path):
    def modelopt(**fields):
        return checkpoint(tmp_path, {"hf_quant_config.json": {"quantization": fields}})

    layer = layer_on_one_gpu(modelopt(quant_algo="FP8", exclude_modules=["lm_head", "*shared_experts*"]))
    assert (layer.dtype, layer.scales) == ("fp8_w8a8", "tensor")
    assert layer_on_one_gpu(modelopt(quant_algo="FP8", exclude_modules=["*.mlp.experts*"])).dtype == "bf16"
    with pytest.raises(InputError, match="NVFP4 weights cannot be tuned"):
        layer_on_one_gpu(modelopt(quant_algo="NVFP4"))


def test_nemotrons_experts_are_ungated_and_take_the_latent_size(tmp_path):
    layer = layer_on_one_gpu(checkpoint(tmp_path, model_type="nemotron_h", moe_latent_size=64))
    up, down = make_products(layer, 1, "cpu")
    assert (up.weights.shape, down.weights.shape) == ((4, 256, 64), (4, 64, 256))
    assert layer.file("vllm", H100, "3.6.0").path().startswith("E=4,N=256,")


def test_dbrx_nests_the_sizes_of_its_experts(tmp_path):
    experts = {"ffn_hidden_size": 10752, "moe_num_experts": 16, "moe_top_k": 4, "hidden_size": 1}
    config = {"model_type": "dbrx", "d_model": 6144, "ffn_config": experts}
    (tmp_path / "config.json").write_text(json.dumps(config))
    layer = layer_on_one_gpu(read_experts(tmp_path), tp=8)
    assert (layer.hidden, layer.top_k) == (6144, 4)
    assert layer.file("vllm", H100, "3.6.0").path().startswith("E=16,N=1344,")


def test_longcats_visits_to_experts_that_compute_nothing_go_to_the_first(tmp_path):
    sizes = {"hidden_size": 6144, "ffn_hidden_size": 12288, "expert_ffn_hidden_size": 2048}
    config = sizes | {"n_routed_experts": 512, "zero_expert_num": 256, "moe_topk": 12}
    (tmp_path / "config.json").write_text(json.dumps(config))
    layer = layer_on_one_gpu(read_experts(tmp_path), tp=8)
    assert layer.file("vllm", H100, "3.6.0").path().startswith("E=512,N=256,")
    chosen = choose_experts(layer, 1000, "cpu")
    assert (chosen.shape, int(chosen.max())) == ((1000, 12), 511)
    assert float((chosen == 0).float().mean()) == pytest.approx(1 / 3, abs=0.03)


def test_the_dtype_of_deepseeks_experts_overrides_its_scheme(tmp_path):
    v4 = {
        "model_type": "deepseek_v4",
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    }
    assert layer_on_one_gpu(checkpoint(tmp_path, **v4, expert_dtype="fp8")).block_shape == (128, 128)
    for fields in (v4, v4 | {"expert_dtype": "fp4"}):
        with pytest.raises(InputError, match="fp4 weights cannot be tuned"):
            layer_on_one_gpu(checkpoint(tmp_path, **fields))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (256, 256, 8, (128, 128))),
        ({"expert_parallel": True}, (32, 2048, 8, (128, 128))),
        ({"fuse_shared": True}, (257, 256, 9, (128, 128))),
        ({"dtype": "bf16"}, (256, 256, 8, None)),
    ],
)
def test_a_layer_is_divided_among_gpus(options, expected):
    layer = layer_on_one_gpu(DEEPSEEK, tp=8, **options)
    assert (layer.experts, layer.width, layer.top_k, layer.block_shape) == expected


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (DEEPSEEK, {"tp": 3}, "2048 columns of an expert do not divide among 3"),
        (DEEPSEEK, {"tp": 512, "expert_parallel": True}, "256 experts do not divide"),
        (DEEPSEEK, {"tp": 32}, "does not divide into blocks"),
        (DEEPSEEK, {"dtype": "fp4"}, "--dtype is 'fp4'"),
        (DEEPSEEK, {"scales": "0,128"}, "cannot have the scales"),
        (DEEPSEEK, {"dtype": "int8_w8a8", "scales": "tensor"}, "cannot have the scales"),
        (DEEPSEEK, {"dtype": "bf16", "scales": "channel"}, "have no scales"),
        (replace(DEEPSEEK, shared=0), {"fuse_shared": True}, "needs a model with n_shared_experts"),
        (replace(DEEPSEEK, quantisation="awq"), {}, "awq weights cannot be tuned"),
    ],
)
def test_a_layer_that_cannot_be_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        layer_on_one_gpu(model, **options)


@pytest.mark.parametrize("options", [{"fuse_shared": True}, {"expert_parallel": True}])
@pytest.mark.parametrize("tokens", [1, 300])
def test_each_of_this_gpus_slots_is_sorted_once_into_a_block_of_its_expert(options, tokens):
    layer = layer_on_one_gpu(DEEPSEEK, tp=8, **options)
    chosen = choose_experts(layer, tokens, "cpu")
    assert all(len(set(row)) == layer.top_k for row in chosen.tolist())
    slots, block_experts, used_rows = sort_slots(chosen, layer.experts, 16, layer.experts)
    [rows] = torch.where(slots < chosen.numel())
    assert sorted(slots[rows].tolist()) == torch.where(chosen.flatten() < layer.experts)[0].tolist() != []
    assert block_experts[rows // 16].tolist() == chosen.flatten()[slots[rows]].tolist()
    assert used_rows.item() == (rows.max() // 16 + 1) * 16 <= len(slots)


@pytest.mark.parametrize(
    ("gpu", "options", "default", "advice"),
    [
        ("H100", {}, "triton", "should run the tuned kernel"),
        ("H100", {"tp": 8, "expert_parallel": True}, "flashinfer_cutlass", "`--moe-backend triton`"),
        ("H100", {"dtype": "bf16"}, "flashinfer_cutedsl", "would run flashinfer_cutedsl"),
        ("H200", {"scales": "channel"}, "cutlass", "would run cutlass"),
        ("B300", {}, "flashinfer_trtllm", "`--moe-backend triton`"),
        ("B200", {"dtype": "int8_w8a8"}, "triton", "--moe-backend triton"),
        ("RTX-5090", {}, "deep_gemm", "`--moe-backend triton`"),
        ("MI300X", {}, "triton", "--moe-backend triton"),
        ("A100", {}, "marlin", "will not read the file"),
    ],
)
def test_vllms_default_backend_is_named_with_the_flag_for_ours(gpu, options, default, advice):
    choice = backend_choice("vllm", layer_on_one_gpu(DEEPSEEK, **options), load_gpu(gpu))
    assert choice.default == default
    assert advice in choice.advice("vllm")


def test_the_space_starts_at_the_default_and_keeps_a_step_within_one_scale():
    layer = layer_on_one_gpu(DEEPSEEK, tp=8)
    few, many = (values_to_try(layer, tokens, {**ENTRY, "GROUP_SIZE_M": 8}, False) for tokens in (1, 4096))
    assert {name: values[0] for name, values in few.items()} == ENTRY | {"GROUP_SIZE_M": 8}
    assert [max(few["BLOCK_SIZE_M"]), max(many["BLOCK_SIZE_M"]), max(many["BLOCK_SIZE_K"])] == [64, 256, 128]


@pytest.fixture
def engines(tuner):
    """A folder with stand-ins for both engines."""
    folder, source = tuner.folder / "site", tuner.script("stand_in_engine").read_text()
    files = {
        **{f"{package}/__init__.py": "" for package in ("vllm", "sglang")},
        f"{VLLM}/fused_moe.py": source,
        f"{SGLANG}/fused_moe.py": f"from sgl_kernel.sums import final_sum\n{source}",
        "sgl_kernel/__init__.py": "raise ImportError('there is no driver')",
        f"{SGLANG}/fused_moe_triton_config.py": "from .fused_moe import get_default_config",
        f"{VLLM}/utils.py": "",
        f"{VLLM}/configs/E=4,N=128,device_name=NVIDIA_H200.json": "{}",
        "vllm/platforms/interface.py": PLATFORMS,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (tuner.folder / "config.json").write_text(json.dumps(MODEL))
    return folder


def with_engines(tuner, *arguments):
    """A preloaded command does not read PYTHONPATH again."""
    (start := tuner.folder / "start.py").write_text(
        "import sys\nsys.path.insert(0, 'site')\nfrom tuner.__main__ import main\nmain()\n"
    )
    return tuner.python(start, "moe", "config.json", *arguments)


@pytest.mark.slow
def test_with_no_gpu_the_files_hold_labelled_predictions(tuner, engines):
    options = ("--engine", "sglang", "--dtype", "fp8_w8a8", "--scales", "32,32", "--tp", 2, "--tokens", 8)
    done = with_engines(tuner, *options, "--gpu", "L40S", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    [entry] = result["entries"]
    assert (result["mode"], entry["tokens"], entry["best"]["measured"]) == ("predicted", 8, False)
    assert entry["default"]["config"]["GROUP_SIZE_M"] == 8
    assert entry["best"]["time_us"] <= entry["default"]["time_us"]
    assert result["environment"] == {"SGLANG_MOE_CONFIG_DIR": str(tuner.folder / "moe-configs")}
    assert result["backend"] == {"default": None, "flag": "--moe-runner-backend triton"}
    assert "N=128,device_name=NVIDIA_L40S,dtype=fp8_w8a8,block_shape=[32, 32]_down" in result["files"][1]
    for path in (tuner.folder / name for name in result["files"]):
        untuned = {str(tokens): entry["default"]["config"] for tokens in TOKEN_COUNTS}
        written = json.loads(path.read_text())
        assert (written.keys(), written["8"]) == (untuned.keys(), entry["best"]["config"])
        assert written["4096"].items() <= untuned["4096"].items()
        assert "predictions for the L40S" in path.with_suffix(".predicted.txt").read_text()
    assert "no entry was timed or checked" in done.stderr


def test_vllms_kernel_gets_both_products_and_each_configuration(engines, tuner):
    layer = layer_on_one_gpu(read_experts(tuner.folder), tp=2)
    arguments = "vllm", "1", json.dumps(vars(layer)), "{}", str(engines / "defaults.json"), "8"
    (script := engines / "layer_script.py").write_text(
        f"from tuner.moe.script import main\nmain(*{arguments!r})"
    )
    with WorkerPool() as workers:
        found = workers.capture_all([find_script(script)], load_gpu("H100"), on_gpu=False, hosts=True)
        *products, host = found.launches
        assert [launch.tensors[1][1] for launch in products] == [(4, 256, 256), (4, 256, 128)]
        assert [launch.constants["top_k"] for launch in products] == [2, 1]
        narrow, wide = found.compiler.analyse(host, [{}, {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128}])
    grids = [[step.workload.grid[1] for step in (one, *one.further)] for one in (narrow, wide)]
    assert grids == [[8, 8], [2, 2]]
    stored = winner(host.signature, host.constants, host.scalars, host.call_digest)
    assert list(exported([stored], "vllm")[0]) == [layer.file("vllm", H100, "3.6.0").path()]


def test_measurements_replace_predictions_and_never_the_reverse(engines, tmp_path, monkeypatch):
    def run(request, *_):
        measured, (done, late) = request.budget > 0, request.argument_lists
        best = Choice(ENTRY | {"num_warps": 8 if measured else 4}, 1.0, measured)
        kernels = [
            KernelResult("f", "", 1, {}, {}, late, notes=("Not tuned: the time was up.",)),
            KernelResult("f", "", 1, {}, {}, done, best=best),
        ]
        return RunResult("H200", "measured" if measured else "predicted", "cold", request.budget, kernels, ())

    monkeypatch.syspath_prepend(engines)
    monkeypatch.setattr(tune, "run", run)
    monkeypatch.setattr(WorkerPool, "machine", lambda _: Machine("3.6.0", "NVIDIA H200 NVL", "sm_90", 132))
    request = MoeRequest("vllm", layer_on_one_gpu(read_experts(tmp_path), tp=2), tmp_path / "out", (1, 64))
    predicting, arguments = replace(request, budget=0), (None, object())
    for _ in range(2):
        tune.tune_moe(predicting, *arguments)
    edited, _note = sorted(request.out.iterdir())
    edited.write_text("{}")
    with pytest.raises(InputError, match="predictions must not replace"):
        tune.tune_moe(predicting, *arguments)
    warnings = "\n".join(tune.tune_moe(request, *arguments).warnings)
    assert "For 64 tokens: Not tuned" in warnings
    with pytest.raises(InputError, match="predictions must not replace"):
        tune.tune_moe(predicting, *arguments)
    [path] = request.out.iterdir()
    assert path.name == "E=4,N=128,device_name=NVIDIA_H200.json"
    assert json.loads(path.read_text()) == {"1": ENTRY | {"num_warps": 8}}


def test_other_token_counts_and_other_layers_keep_their_entries(engines, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(engines)
    file = MoeFile("sglang", H100, "3.6.0", 4, 128, "bf16")
    shipped = engines / SGLANG / "configs/triton_3_2_0"
    shipped.mkdir(parents=True)
    (shipped / Path(file.path()).name).write_text(json.dumps({"1": ENTRY, "8": ENTRY, "64": ENTRY}))
    (shipped / "E=99.json").write_text("{}")
    folder = MoeFolder(tmp_path / "out", find_engine("sglang"))
    tuned = {tokens: ENTRY | {"GROUP_SIZE_M": tokens} for tokens in (8, 64)}
    for tokens in tuned:
        paths = folder.write(file.texts({tokens: tuned[tokens]}))
    assert list(map(read_entries, paths)) == [{1: ENTRY, **tuned}] * 2
    assert (folder.path / "configs/triton_3_2_0/E=99.json").exists()
    paths[0].write_text("{")
    with pytest.raises(InputError, match="would be lost"):
        folder.write(file.texts(tuned))


@pytest.mark.slow
def test_the_shipped_entry_is_the_baseline_and_no_prediction_displaces_it(interpreted, engines):
    shipped = ENTRY | {"BLOCK_SIZE_N": 128, "GROUP_SIZE_M": 5}
    path = engines / VLLM / "configs/E=4,N=128,device_name=NVIDIA_H100_80GB_HBM3.json"
    path.write_text(json.dumps({"triton_version": "3.1.0", "2": shipped, "512": ENTRY}))
    options = ("--engine", "vllm", "--dtype", "fp16", "--tp", 2, "--tokens", 4, "--json")
    assert "ships a measured file" in with_engines(interpreted, *options, "--budget", 0).stderr
    done = with_engines(interpreted, *options, "--budget", 1)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["baseline"], result["entries"][0]["default"]["config"]) == ("shipped", shipped)
    assert read_entries(interpreted.folder / result["files"][0]) == {2: shipped, 4: shipped, 512: ENTRY}


def test_bad_input_and_a_missing_or_broken_engine_are_refused(tuner, engines):
    dense = Path(__file__).parents[2] / "examples/llama-8b.json"
    assert "dense model" in tuner.refusal("moe", dense, "--engine", "vllm")
    assert "--tokens is '1,0'" in tuner.refusal("moe", "config.json", "--engine", "vllm", "--tokens", "1,0")
    assert "vllm is not installed" in tuner.refusal("moe", "config.json", "--engine", "vllm")
    (engines / VLLM / "fused_moe.py").write_text("import absent_dependency")
    done = with_engines(tuner, "--engine", "vllm")
    assert done.returncode == 2 and "absent_dependency" in done.stderr and "Traceback" not in done.stderr
