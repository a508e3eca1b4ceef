"""The decorator with which `predict`, `explain`, `rank` and `check` remember their answers."""

import inspect
import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from collectors.capture.find_script import find_script
from collectors.io.specs import read_gpu
from surrogate.model.storage import model_files
from tuner.commands.remembering import Question, recall_or_compute

_Parameters = ParamSpec("_Parameters")
_Answer = TypeVar("_Answer")


def remembered(
    answer_type: Any, unless: str = ""
) -> Callable[[Callable[_Parameters, _Answer]], Callable[_Parameters, _Answer]]:
    """Remember the answers of a function that takes `script`, `gpu` and `arguments`, by all its parameters.

    A call is not remembered if it gives the option `unless`, or a function in place of a script.
    """

    def decorate(command: Callable[_Parameters, _Answer]) -> Callable[_Parameters, _Answer]:
        @wraps(command)
        def answer(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Answer:
            call = inspect.signature(command).bind(*args, **kwargs)
            call.apply_defaults()
            compute = partial(command, *args, **kwargs)
            if callable(call.arguments["script"]) or call.arguments.get(unless):
                return compute()
            return recall_or_compute(_question_of(command.__name__, call.arguments), answer_type, compute)

        return answer

    return decorate


def _question_of(command: str, parameters: dict[str, Any]) -> Question:
    options = dict(parameters)
    arguments = tuple(map(str, options.pop("arguments")))
    script = find_script(str(options.pop("script")), arguments)
    options["gpu"] = read_gpu(str(options["gpu"]))
    files = list(model_files(options.get("model")))
    if isinstance(options.get("candidates"), str | os.PathLike):
        files.append(options["candidates"])
    return Question(command, script, options, files)
