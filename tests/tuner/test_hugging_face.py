"""Each architecture, against the model that `transformers` builds from the same config."""

import json
from pathlib import Path

import pytest
import torch
import transformers

from collectors.errors import InputError
from perfmodel.operators.transformer import Shard
from tuner.inference.checkpoint_config import ARCHITECTURES
from tuner.inference.hugging_face import read_transformer

pytestmark = pytest.mark.xdist_group("transformers")
GEMMA_3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 10240,
    "num_hidden_layers": 34,
    "sliding_window": 1024,
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return read_transformer(tmp_path)

    return write_and_read


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_defaults_weights_and_windows_are_those_of_transformers(read, kind):
    given = {"n_layer" if kind == "gpt2" else "num_hidden_layers": 6}
    given |= {"num_experts_per_tok": 6} if kind == "deepseek_v2" else {}
    config = transformers.AutoConfig.for_model(kind, **given)
    with torch.device("meta"):
        theirs = transformers.AutoModelForCausalLM.from_config(config)
    ours = read({"text_config": {"model_type": kind, **given}})
    matrices = (own for name, own in theirs.named_parameters() if own.ndim > 1 and "bias" not in name)
    positions = config.max_position_embeddings * config.hidden_size * (kind in ("gpt2", "opt"))
    assert Shard(ours).weight_bytes() / 2 == pytest.approx(
        sum(map(torch.numel, matrices)) - positions, rel=1e-3
    )
    layers = transformers.DynamicCache(config=config).layers
    assert ours.windowed_layers == sum(layer.is_sliding for layer in layers)
    assert ours == read(config.to_dict() | {"model_type": kind})


def test_a_nested_config_takes_its_classs_defaults(read):
    model = read({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", **GEMMA_3_4B}})
    assert (model.heads, model.kv_heads, model.head_dim, model.windowed_layers) == (8, 4, 256, 29)
    assert Shard(model).weight_bytes() == pytest.approx(2 * 3.88e9, rel=0.01)


def test_latent_attention_keeps_one_vector_for_each_token_on_every_gpu(read):
    model = read({"text_config": {"model_type": "kimi_k2"}})
    assert Shard(model).weight_bytes() == pytest.approx(2 * 671e9, rel=0.01)
    assert Shard(model, tp=8).cache_bytes(1, 1) == Shard(model).cache_bytes(1, 1) == 61 * 576 * 2


def group(bits, kind, activations=None, **rest):
    scheme = {"weights": {"num_bits": bits, "type": kind, **rest}, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": scheme}}


@pytest.mark.parametrize(
    ("scheme", "weights"),
    [
        (group(8, "float", {"num_bits": 8}), "fp8"),
        (group(8, "float", {"num_bits": 8}, strategy="block"), "fp8_block"),
        (group(8, "int", {"num_bits": 8}), "int8"),
        (group(8, "int"), "w8a16"),
        (group(4, "int"), "int4"),
        (group(4, "float", {"num_bits": 4}), "fp4"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "fp4"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
    ],
)
def test_a_checkpoints_format_is_read(read, scheme, weights):
    assert read({"text_config": {"model_type": "llama"}, "quantization_config": scheme}).weights == weights


def test_a_limit_names_itself(read, tmp_path):
    with pytest.raises(InputError, match="vocab_size is 20000000, over the limit of 10,000,000"):
        read({"text_config": {"model_type": "llama", "vocab_size": 2 * 10**7}})
    with pytest.raises(InputError, match=r"limit of 4 MB\. Is it the right file"):
        read({"notes": "x" * 2**22})


def test_a_name_on_the_hub_stands_for_its_config():
    model = read_transformer(Path("HuggingFaceTB/SmolLM2-135M-Instruct"))
    assert Shard(model).weight_bytes() == pytest.approx(2 * 134.5e6, rel=0.01)


def test_a_download_that_fails_without_a_message_is_still_explained(monkeypatch):
    def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", time_out)
    with pytest.raises(InputError, match=r"gave no config\.json for it \(TimeoutError"):
        read_transformer(Path("owner/model"))
