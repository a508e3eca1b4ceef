"""`tuner.tune`: the Python form of `tuner run`, for a function and its arguments in place of a script.

The call is pickled into a temporary script, and from there on it is an ordinary run.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

from collectors.capture.call_pickling import gpu_index, saved_call
from collectors.errors import InputError
from collectors.process.standby import standby_fork_server
from collectors.records.config import Setting
from tuner.commands.predict.captured_script import File
from tuner.results import RunResult
from tuner.tuning.context import Observer
from tuner.tuning.request import RunRequest
from tuner.tuning.run import run

TIMINGS = ("cold", "warm", "graph")


def tune(
    function: Callable[..., object],
    /,
    *arguments: object,
    budget: int = 50,
    kernel: str | None = None,
    space: Mapping[str, Iterable[Setting]] | None = None,
    gpu: File | None = None,
    timing: str = "cold",
    time_limit_s: float = math.inf,
    seed: int = 0,
    model: File | None = None,
    bitwise: bool = False,
) -> RunResult:
    """Tune the kernels that `function(*arguments)` launches, and store the winners for `tuner.apply()`.

    The call runs in child processes, on copies of its arguments. The options are those of `tuner run`.
    """
    if not callable(function):
        raise InputError(f"{function!r} is not a function. For a script, use `tuner run`.")
    if timing not in TIMINGS:
        raise InputError(f"timing is {timing!r}. Give one of: {', '.join(TIMINGS)}.")
    if type(budget) is not int or budget < 0 or not time_limit_s > 0:
        raise InputError("the budget must be a whole number from 0 up, and the time limit above 0.")
    overrides = {name: _as_texts(name, values) for name, values in (space or {}).items()}
    with closing(standby_fork_server()) as fork_server, saved_call(function, arguments, seed) as script:
        device = gpu_index(arguments)  # Measure on the GPU that holds the arguments.
        request = RunRequest(
            script,
            kernel=kernel,
            seed=seed,
            overrides=overrides,
            timing=timing,
            bitwise=bitwise,
            budget=budget,
            time_limit_s=time_limit_s,
            gpu=str(gpu) if gpu else None,
            devices=(device,) if device else (),
            model=str(model) if model else None,
        )
        return run(request, Observer(), fork_server)


def _as_texts(name: str, values: Iterable[Setting]) -> list[str]:
    """Return one parameter's values as the command line would give them."""
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    texts = [str(value) for value in values] if is_collection else []
    if not texts:
        raise InputError(
            f"the space has {values!r} for {name}. Give a list of its values, such as [64, 128]."
        )
    return texts
