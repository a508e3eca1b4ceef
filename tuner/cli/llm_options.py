"""The options that choose a language model and limit it. Several commands share them."""

import inspect
import math
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

import typer

from collectors.errors import InputError
from surrogate.llm.settings import LlmSettings

Command = Callable[..., None]


class Surrogate(StrEnum):
    XGBOOST = "xgboost"
    LLM = "llm"
    BOTH = "both"


def _settings(
    llm: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A language model, as litellm names it. It is sent your code."),
    ] = None,
    llm_base: Annotated[
        str | None, typer.Option(metavar="URL", help="Its server, if that is your own.")
    ] = None,
    llm_key_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="The variable that holds the key for that server.")
    ] = None,
    surrogate: Annotated[
        Surrogate | None, typer.Option(help="Whose forecasts count. With --llm: both.")
    ] = None,
    llm_calls: Annotated[int, typer.Option(min=1, help="The most calls to it.")] = LlmSettings.max_calls,
    llm_tokens: Annotated[
        int, typer.Option(min=1, help="The most tokens, sent and received.")
    ] = LlmSettings.max_tokens,
    llm_usd: Annotated[
        float, typer.Option(min=0, help="The most to spend, at litellm's prices.")
    ] = LlmSettings.max_usd,
    llm_timeout: Annotated[
        float,
        typer.Option(min=0.1, max=3600, metavar="SECONDS", help="For each try of a call, per 2,000 tokens."),
    ] = LlmSettings.timeout_s,
) -> LlmSettings | None:
    if not llm:
        if llm_base or surrogate in (Surrogate.LLM, Surrogate.BOTH):
            raise InputError("--llm-base and --surrogate need a language model. Name one with --llm.")
        return None
    if llm_base and not llm_base.startswith(("http://", "https://")):
        raise InputError("--llm-base is not a URL. Write it as http://127.0.0.1:8000/v1.")
    if math.isnan(llm_usd + llm_timeout):
        raise InputError("--llm-usd and --llm-timeout must be numbers.")
    surrogate = surrogate or Surrogate.BOTH
    return LlmSettings(llm, llm_base, llm_calls, llm_tokens, llm_usd, llm_timeout, surrogate, llm_key_env)


def with_llm_options(without: str = "") -> Callable[[Command], Command]:
    """Replace a command's `llm` parameter with the options above, and pass it their `LlmSettings`."""
    options = dict(inspect.signature(_settings).parameters)
    options.pop(without, None)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**given: Any) -> None:
            settings = _settings(**{name: given.pop(name) for name in options})
            command(llm=settings, **given)

        declared = inspect.signature(command).parameters.values()
        shown = [new for old in declared for new in (options.values() if old.name == "llm" else [old])]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        wrapper.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        return wrapper

    return decorate
