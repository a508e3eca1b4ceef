"""`tuner model` and `tuner compare`."""

import json
import random
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from collectors.errors import InputError
from hardware_specs import load_gpu
from perfmodel.operators.transformer import Shard
from tuner.inference.batch import RequestBatch
from tuner.inference.host import Host
from tuner.inference.hugging_face import read_transformer
from tuner.inference.operator_tables import InferenceRequest, read_prices, read_requests
from tuner.inference.whole_model import infer

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIG, WORKLOAD = EXAMPLES / "llama-8b.json", ("--workload", EXAMPLES / "requests.csv")
LLAMA = json.loads(CONFIG.read_text())
MIXTRAL = LLAMA | {
    "model_type": "mixtral",
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "vocab_size": 32000,
}
GPT2 = {
    "model_type": "gpt2",
    "n_layer": 12,
    "n_embd": 768,
    "n_head": 12,
    "vocab_size": 50257,
    "n_inner": None,
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(config):
        (tmp_path / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
        return read_transformer(tmp_path)

    return write_and_read


def run(model=None, requests=((2000, 100),) * 16, gpu="H100", host=Host(), **split):  # noqa: B008
    model = model or read_transformer(CONFIG)
    batch = RequestBatch.of([InferenceRequest(*request) for request in requests], model.window)
    return infer([Shard(model, **split)], batch, load_gpu(gpu), host)[0]


def test_the_parts_of_a_prediction_add_up(tuner):
    found = tuner.document("model", CONFIG, *WORKLOAD, "--gpu", "H100", "--tp", 2)
    assert (found["gpu"], found["decode_steps"], found["measured"]) == ("H100", 299, False)
    total_ms = pytest.approx(found["total_ms"])
    assert found["prefill_ms"] + 299 * found["decode_step_ms"] == total_ms
    assert sum(part["prefill_ms"] + part["decode_ms"] for part in found["breakdown"]) == total_ms
    assert found["low_ms"] < found["total_ms"] < found["high_ms"]
    assert 150 < found["decode_power_w"] < found["power_w"] < found["prefill_power_w"] <= 700
    assert 1422 * found["energy_j_per_token"] == pytest.approx(2 * found["power_w"] * found["total_ms"] / 1e3)


@pytest.mark.parametrize(("config", "parameters"), [(LLAMA, 8.03e9), (MIXTRAL, 46.7e9), (GPT2, 124e6)])
def test_weights_are_as_many_as_published(read, config, parameters):
    assert Shard(read(config)).weight_bytes() == pytest.approx(2 * parameters, rel=0.01)


def test_a_missing_config_is_not_called_invalid_json(tmp_path):
    with pytest.raises(InputError, match=r"^cannot read the model config"):
        read_transformer(tmp_path)


def test_the_cache_is_counted_at_its_peak_and_a_window_bounds_it(read):
    requests = [(1000, 1), (1000, 24)]
    assert run(requests=requests).memory.kv_cache_gib == 2002 * 2**17 / 2**30
    windowed = read(LLAMA | {"model_type": "mistral", "sliding_window": 100})
    assert run(windowed, requests).memory.kv_cache_gib == 200 * 2**17 / 2**30


def test_sampled_steps_stand_for_every_token():
    chance = random.Random(0)
    for _ in range(30):
        requests = [
            InferenceRequest(chance.randint(1, 9000), chance.randint(1, 900))
            for _ in range(chance.randint(1, 60))
        ]
        batch, longest = RequestBatch.of(requests, 0), max(request.output_tokens for request in requests)
        assert batch.decode_steps == longest - 1
        decoded = sum(step.requests * count for step, count in batch.decodes) + len(requests)
        assert decoded == pytest.approx(batch.output_tokens, rel=0.05)
        assert batch.chunks * batch.chunk.tokens == pytest.approx(
            sum(request.prompt_tokens for request in requests)
        )


def test_each_choice_moves_the_time_the_right_way(read):
    plain, model = run(), read(LLAMA)
    assert 0.5 < run(tp=2).total_ms / plain.total_ms < 0.85
    staged = run(pp=2)
    assert (staged.prefill_ms < plain.prefill_ms, staged.decode_step_ms > plain.decode_step_ms) == (
        True,
        True,
    )
    assert run(replace(model, weights="int4")).decode_step_ms < 0.8 * plain.decode_step_ms
    assert run(replace(model, weights="fp8")).prefill_ms < 0.8 * plain.prefill_ms
    eager = run(host=Host(graphs=False, launch_us=100))
    assert (eager.prefill_ms, eager.decode_step_ms > 30) == (plain.prefill_ms, True)
    assert eager.decode_power_w < plain.decode_power_w
    one_token = run(requests=[(10, 1)])
    assert one_token.total_ms == pytest.approx(one_token.prefill_ms)


def test_a_lone_token_reads_only_its_own_experts(read):
    lone, many = (run(read(MIXTRAL), [(16, 2)] * count, "H200").decode_step_ms for count in (1, 64))
    assert 2.2 < many / lone < 4.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--gpu", "RTX-4070"), "does not fit"),
        (("--gpu", "A100", "--weights", "fp8"), "A100 cannot multiply in fp8"),
        (("--gpu", "H100", "--weights", "q3"), "q3 are not modelled"),
        (("--gpu", "H100", "--tp", 3), "do not split 3 ways"),
    ],
)
def test_what_cannot_be_served_is_refused(tuner, flags, cause):
    assert cause in tuner.refusal("model", CONFIG, *WORKLOAD, *flags)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (LLAMA | {"model_type": "mamba"}, "architecture mamba"),
        (LLAMA | {"hidden_size": "big"}, "hidden_size is 'big'"),
        (LLAMA | {"vocab_size": None}, "has no vocab_size"),
        (LLAMA | {"torch_dtype": "posit"}, "dtype posit"),
        ("[1]", "not a JSON object"),
        ("{", "not valid JSON"),
    ],
)
def test_a_bad_config_is_refused_by_name(read, config, cause):
    with pytest.raises(InputError, match=cause):
        read(config)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("512 3.000", [512, 3000]), ("4,096 3,000", [4096, 3000]), ("3.000 2.000", None), ("#DIV/0! 7", None)],
)
def test_a_count_is_never_guessed_or_dropped(tmp_path, cells, expected):
    rows = "".join(f"{part};1\n" for part in cells.split())
    (path := tmp_path / "r.csv").write_text(f"prompt_tokens;output_tokens\n{rows}")
    with nullcontext() if expected else pytest.raises(InputError, match="line 2"):
        assert [request.prompt_tokens for request in read_requests(path)] == expected


def test_prices_read_as_people_write_them(tmp_path):
    (path := tmp_path / "p.csv").write_text("GPU;Price per hour\nh100;2,50 €\nNVIDIA H100 80GB HBM3;3\n")
    assert read_prices(path) == {load_gpu("H100"): 2.5}
    path.write_text("gpu,price_per_hour\nH100,2\nQ9,1\n")
    with pytest.raises(InputError, match="line 3"):
        read_prices(path)


def test_compare_picks_the_cheapest_that_meets_the_limit(tuner):
    (tuner.folder / "p.csv").write_text("gpu,price_per_hour\nH100,3\nL40S,0.5\nT4,0.01\n")
    command = ("compare", CONFIG, *WORKLOAD, "--prices", "p.csv")
    free = tuner.document(*command, "--plot", "out.svg")
    assert (free["cheapest"]["gpu"], free["cheapest"]["tp"], list(free["refused"])) == ("L40S", 1, ["T4"])
    assert "L40S" in (tuner.folder / "out.svg").read_text()
    cheapest = tuner.document(*command, "--max-step-ms", 5.5)["cheapest"]
    assert (cheapest["gpu"], cheapest["tp"], cheapest["decode_step_ms"] <= 5.5) == ("H100", 2, True)
    assert cheapest["cost_per_million_tokens"] == pytest.approx(6 / 3.6 * cheapest["total_ms"] / 1422)
    assert tuner.document(*command, "--max-total-ms", 1, status=1)["cheapest"] is None
