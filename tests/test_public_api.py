"""What programs may rely on. A name or an argument may be added here, and never taken away."""

import inspect

import pytest
import typer

import hardware_specs
import tuner
from tuner.cli.main import app

SCRIPT = "script gpu * arguments kernel"
ARGUMENTS = {
    "predict": f"{SCRIPT} config results model step",
    "explain": f"{SCRIPT} config profile model",
    "rank": f"{SCRIPT} candidates compile_s model",
    "check": SCRIPT,
    "apply": "results * fallback exact",
    "tune": "function arguments * budget kernel space gpu timing time_limit_s seed model bitwise",
    "autotune": "configs key arguments * budget options",
    "param": "name values * default",
    "Tuning": "space * constraints cost_model history maximize least_gain seed",
    "OptunaSampler": "* constraints cost_model history seed",
}
RELEASED_FLAGS = {
    "run": "budget total-budget time-limit args kernel space constraint objective timing cover gpu "
    "devices ray replay from decisions report seed model llm llm-base surrogate llm-calls "
    "llm-tokens llm-usd llm-timeout json",
    "predict": "gpu kernel config from model json",
    "rank": "gpu kernel candidates top compile-seconds budget reference model llm llm-base surrogate "
    "llm-calls llm-tokens llm-usd llm-timeout json",
    "explain": "gpu kernel config profile model json",
    "check": "gpu kernel json",
    "gpus": "json",
    "ops": "gpu json",
    "model": "gpu workload tp pp weights kv-dtype graphs no-graphs launch-us step-us json",
    "compare": "workload prices gpu max-total-ms max-prefill-ms max-step-ms max-gpus plot weights "
    "kv-dtype graphs no-graphs launch-us step-us json",
    "headroom": "gpu top json",
    "exec": "from fallback",
    "show": "from kernel gpu json",
    "export": "format out from kernel gpu",
    "calibrate": "out time-limit json",
    "collect": "out kernel space family configs time-limit compile-for seed devices ray json",
    "import": "out gpu json",
    "train": "out corpus no-corpus gpu llm supervised reinforced questions json",
    "evaluate": "corpus no-corpus gpu folds llm llm-base llm-calls llm-tokens llm-usd llm-timeout "
    "questions json",
    "doctor": "json",
}


def test_every_released_command_keeps_its_flags():
    commands = typer.main.get_command(app).commands
    for name, released in RELEASED_FLAGS.items():
        flags = {flag for option in commands[name].params for flag in (*option.opts, *option.secondary_opts)}
        assert {f"--{flag}" for flag in released.split()} <= flags, name


def test_the_names():
    assert set(tuner.__all__) == {*ARGUMENTS, "InputError", "RunError", "SpecError"}
    assert set(hardware_specs.__all__) == {"GpuSpec", "SpecError", "list_gpus", "load_gpu"}
    assert tuner.SpecError is hardware_specs.SpecError


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_arguments(name):
    parameters = inspect.signature(getattr(tuner, name)).parameters.values()
    positional = [parameter.name for parameter in parameters if parameter.kind < parameter.KEYWORD_ONLY]
    keywords = [parameter.name for parameter in parameters if parameter.kind >= parameter.KEYWORD_ONLY]
    assert [*positional, "*", *keywords] == ARGUMENTS[name].split()
