"""The real litellm against a scripted server on loopback."""

import shutil
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from collectors.errors import InputError
from surrogate.llm.client import CACHE, MAX_FAILURES, Client, json_in
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.keys import NO_KEY, api_key
from surrogate.llm.outcomes import LETTERS, binned
from surrogate.llm.settings import LlmSettings
from tests.scripted_llm import serving

pytestmark = pytest.mark.xdist_group("litellm")
KEY = "hunter2-hunter2"


@pytest.fixture
def talk(tmp_path, monkeypatch):
    """Gives a client, with the requests that the server got after the greeting, and the warnings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    requests, script = [], {}

    def answer(request):
        if "Say A." in str(request):
            return script["greeting"]
        requests.append(request)
        return script["answer"](request)

    with serving(answer) as url:

        def connect(answer, greeting=None, model="scripted", **limits):
            script.update(answer=answer, greeting={"A": 1.0} if greeting is None else greeting)
            warnings = []
            return Client(LlmSettings(model, url, **limits), warnings.append), requests, warnings

        yield connect


def forecast(client, prompt="?"):
    forecaster = Forecaster(client)
    shares = forecaster.read(forecaster.ask(prompt).result())
    return None if shares is None else {LETTERS[i]: round(shares[i], 3) for i in np.flatnonzero(shares)}


def test_log_probabilities_are_used_and_a_reply_is_cached(talk):
    client, requests, warnings = talk(lambda _: {"H": 0.45, " H": 0.15, "J": 0.2, "The": 0.2})
    assert forecast(client) == forecast(client) == {"H": 0.75, "J": 0.25}
    assert [(request["max_tokens"], request["logprobs"]) for request in requests] == [(1, True)]
    assert (client.spend.calls, client.spend.cached_calls, client.spend.tokens, warnings) == (3, 1, 330, [])
    for path in CACHE.iterdir():
        path.write_text("{damaged")
    assert (forecast(client), len(requests)) == ({"H": 0.75, "J": 0.25}, 2)
    for path in CACHE.iterdir():
        shutil.copy(Path(__file__).parents[1] / "formats/reply-1.json", path)
    assert (forecast(client), len(requests)) == ({"C": 0.75, "D": 0.25}, 2)


def test_without_them_json_is_asked_for_with_a_schema_if_the_server_takes_one(talk):
    def answer(request):
        return (
            (400, "no schemas")
            if "response_format" in request
            else 'Sure!\n```json\n{"B": 1, "C": 3, "D": "x"}```'
        )

    client, requests, _ = talk(answer, greeting="A")
    assert forecast(client) == forecast(client, "again") == {"B": 0.25, "C": 0.75}
    assert [request.get("response_format", {}).get("type") for request in requests] == [
        "json_schema",
        None,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("answer", "cause", "tries"),
    [
        (lambda _: (429, "slow down"), "RateLimitError", 2),
        (lambda request: (500, f"echo {request['authorization']} {KEY}"), "InternalServerError", 2),
        (lambda _: (529, "overloaded"), "overloaded", 2),
        (lambda _: time.sleep(1.5) or "A", "Timeout", 2),
        (lambda _: "I cannot help with that.", "declined", 1),
        (lambda _: None, "declined", 1),
        (lambda _: '{"H": NaN, "I": -1', "malformed", 1),
    ],
)
def test_a_fault_costs_a_warning(talk, answer, cause, tries):
    client, requests, warnings = talk(answer, timeout_s=1.0 if cause == "Timeout" else 3600)
    assert (forecast(client), len(requests)) == (None, tries)
    assert any(cause in warning for warning in warnings)
    assert KEY not in repr(warnings)


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"])
def test_any_provider_is_tried_again_and_is_the_only_one_contacted(talk, monkeypatch, model):
    hosts, resolve, answers = set(), socket.getaddrinfo, iter([(429, "slow down"), "B"])

    def on_loopback_only(host, *rest, **options):
        hosts.add(host)
        assert host == "127.0.0.1"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback_only)
    monkeypatch.setenv(f"{model.partition('/')[0].upper()}_API_KEY", KEY)
    client, requests, warnings = talk(lambda _: next(answers), greeting="A", model=model)
    reply = client.ask("Be brief.", "?", 50, {"type": "object", "properties": {}}).result()
    assert (reply.text, len(requests), warnings, hosts) == ("B", 2, [], {"127.0.0.1"})


@pytest.mark.parametrize(
    "model", ["scripted", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash", "groq/x", "hosted_vllm/x"]
)
def test_a_users_server_gets_only_the_key_that_is_named_for_it(talk, monkeypatch, model):
    for provider in ("ANTHROPIC", "GEMINI", "GOOGLE", "GROQ", "HOSTED_VLLM"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    monkeypatch.setenv("MINE", "opensesame")
    for variable in (None, "MINE"):
        client, requests, _ = talk(lambda request: request["head"], "A", model, key_variable=variable)
        echoed = client.ask("", f"with {variable}", 50).result().text
        sent = requests[-1]["head"]
        assert (KEY in sent, "opensesame" in sent, "opensesame" in echoed) == (False, bool(variable), False)


def test_a_providers_credentials_go_only_to_its_own_address():
    def key_for(provider, url):
        return api_key(LlmSettings("x", url), provider, ())

    assert key_for("openai", "https://api.openai.com/v1") is None
    for url in ("http://api.openai.com", "https://api.openai.com.example", "https://api.openai.com@example"):
        assert key_for("openai", url) == NO_KEY
    with pytest.raises(InputError, match="credentials for bedrock"):
        key_for("bedrock", "https://example")


def test_a_reply_loses_its_terminal_escapes_and_lone_surrogates(talk):
    client, _, _ = talk(lambda _: 'a\x1b[2J\x1b]0;title\x07b\ud800\r\n{"why": "c\\u001b[31m\\udc00"}')
    for _ in ("fetched", "cached"):
        text = client.ask("", "?", 50).result().text
        assert (text.partition("{")[0], json_in(text)) == ("ab\n", {"why": "c"})


@pytest.mark.parametrize("greeting", ["", "<think>", (400, "max_tokens is too low for this model")])
def test_a_reasoning_model_gets_room_to_think(talk, greeting):
    client, requests, warnings = talk(lambda _: '<think>{"B": 1}</think> {"J": 1}', greeting=greeting)
    assert (forecast(client), warnings) == ({"J": 1}, [])
    assert requests[-1]["max_tokens"] > 10_000


def test_a_long_reply_comes_whole(talk):
    client, requests, _ = talk(lambda _: "word " * 8000)
    assert (len(client.ask("", "?", 8000).result().text), "logprobs" in requests[0]) == (40_000, False)


def test_a_response_without_a_choice_costs_a_warning(talk, monkeypatch):
    client, _, warnings = talk(lambda _: "H")
    monkeypatch.setattr(client, "_send", lambda _: SimpleNamespace(choices=[]))
    assert forecast(client) is None
    assert "MalformedResponse" in warnings[0]


def test_a_bug_of_ours_is_raised_and_not_blamed_on_the_provider(talk, monkeypatch):
    client, _, warnings = talk(lambda _: "H")
    monkeypatch.setattr("surrogate.llm.client.to_json", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client.ask("", "?", 1).result()
    assert warnings == []


def test_a_cache_that_cannot_be_written_costs_one_warning(talk):
    CACHE.parent.touch()
    client, _, warnings = talk(lambda _: "H")
    assert forecast(client) == forecast(client, "again") == {"H": 1}
    assert warnings == ["The language model's replies are not cached: Not a directory"]


def test_a_model_that_cannot_write_json_is_asked_for_a_letter(talk):
    client, requests, _ = talk(lambda _: "J", greeting="A")
    assert (forecast(client), requests[-1]["max_tokens"], "logprobs" in requests[-1]) == ({"J": 1}, 1, False)


def test_a_server_that_keeps_failing_is_left_alone(talk):
    client, requests, warnings = talk(lambda _: (400, "too long"))
    assert [forecast(client, str(index)) for index in range(9)] == [None] * 9
    assert (len(requests), len(warnings)) == (MAX_FAILURES, 1)


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_wrong_name_or_key_is_reported_at_the_start(talk, status):
    with pytest.raises(InputError, match="openai/scripted cannot be used") as refusal:
        talk(None, greeting=(status, f"Incorrect: {KEY}, or sk-abc***wxyz"))
    assert "Incorrect: ***, or ***" in str(refusal.value)


def test_a_key_in_a_reply_is_not_stored(talk):
    client, _, _ = talk(lambda request: request["authorization"])
    forecast(client)
    assert [KEY in path.read_text() for path in CACHE.iterdir()] == [False, False]


@pytest.mark.parametrize(("limit", "value"), [("calls", 3), ("tokens", 400), ("usd", 0.001)])
def test_each_limit_holds(talk, limit, value):
    client, requests, warnings = talk(lambda _: "H", model="openai/gpt-4o", **{f"max_{limit}": value})
    answers = [forecast(client, str(index)) for index in range(6)]
    assert (answers[0], answers[-1], len(requests) < 4) == ({"H": 1}, None, True)
    assert 0 < getattr(client.spend, limit) <= value
    assert f"--llm-{limit}" in warnings[0]


def test_weight_follows_the_score_and_an_unsure_forecast_changes_nothing():
    right, wrong, sure = Forecaster(None), Forecaster(None), np.eye(len(LETTERS))
    for _ in range(5):
        right.learn(sure[9], binned(0.0, 0.1, 0.03), 9)
        wrong.learn(sure[2], binned(0.0, 0.1, 0.03), 9)
    assert wrong.weight < 0.03 < 0.95 < right.weight
    assert right.blend(sure[9], 0.0, 0.1)[0] == pytest.approx(0.12, abs=0.02)
    assert wrong.blend(sure[2], 0.0, 0.1)[0] == pytest.approx(0, abs=0.01)
    assert right.blend(sure.mean(0), 0.0, 0.1)[:2] == (0, 0.1)
    assert right.blend(sure[0], 0.0, 0.1)[2] < 0.2


def test_over_twice_as_fast_raises_a_low_forecast_and_leaves_a_high_one():
    forecaster = Forecaster(None, alone=True)
    over_twice = np.eye(len(LETTERS))[-1]
    assert forecaster.blend(over_twice, np.log(1.5), 0.1)[0] > np.log(2)
    assert forecaster.blend(over_twice, np.log(6), 0.1)[:2] == pytest.approx((np.log(6), 0.1))
