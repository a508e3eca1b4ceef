"""What programs may rely on. A name or an argument may be added here, and never taken away."""

import inspect

import pytest

import hardware_specs
import tuner

SCRIPT = "script gpu * arguments kernel"
ARGUMENTS = {
    "predict": f"{SCRIPT} config results model step",
    "explain": f"{SCRIPT} config profile model",
    "rank": f"{SCRIPT} candidates compile_s model",
    "check": SCRIPT,
    "apply": "results * fallback exact",
    "tune": "function arguments * budget kernel space gpu timing time_limit_s seed model",
    "autotune": "configs key arguments * budget options",
    "param": "name values * default",
    "Tuning": "space * constraints cost_model history maximize least_gain seed",
    "OptunaSampler": "* constraints cost_model history seed",
}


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
