"""The options that choose a language model and limit what is spent on it. Several commands share them.

Typer makes options from a function's parameters, and has no way to share a group of them. So the group is
declared once, as the parameters of `_read_settings`, and `with_llm_options` splices it into a command.
"""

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
    """A value of `--surrogate`: the source of the forecasts that guide a search."""

    XGBOOST = "xgboost"
    LLM = "llm"
    BOTH = "both"


def _read_settings(
    *,
    llm: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A language model, as litellm names it. It is sent your code."),
    ] = None,
    llm_base: Annotated[
        str | None, typer.Option(metavar="URL", help="That model's server, if you host it.")
    ] = None,
    llm_key_env: Annotated[
        str | None,
        typer.Option(metavar="VARIABLE", help="The environment variable with the key for that server."),
    ] = None,
    surrogate: Annotated[
        Surrogate | None, typer.Option(help="Whose predictions guide the work. Default with --llm: both.")
    ] = None,
    llm_calls: Annotated[
        int, typer.Option(min=1, help="The most calls to the language model.")
    ] = LlmSettings.max_calls,
    llm_tokens: Annotated[
        int, typer.Option(min=1, help="The most tokens, sent and received.")
    ] = LlmSettings.max_tokens,
    llm_usd: Annotated[
        float, typer.Option(min=0, help="The most dollars to spend, at litellm's prices.")
    ] = LlmSettings.max_usd,
    llm_timeout: Annotated[
        float,
        typer.Option(
            min=0.1, max=3600, metavar="SECONDS", help="How long to wait for a reply, per 2,000 tokens."
        ),
    ] = LlmSettings.timeout_s,
) -> LlmSettings | None:
    """Check the options and gather them into a record. Return None if no language model is named."""
    if not llm:
        if llm_base or surrogate in (Surrogate.LLM, Surrogate.BOTH):
            raise InputError("--llm-base and --surrogate need a language model. Name one with --llm.")
        return None
    if llm_base and not llm_base.startswith(("http://", "https://")):
        raise InputError("--llm-base is not a URL. Write it as http://127.0.0.1:8000/v1.")
    if math.isnan(llm_usd) or math.isnan(llm_timeout):
        raise InputError("--llm-usd and --llm-timeout must be numbers.")
    return LlmSettings(
        model=llm,
        base_url=llm_base,
        max_calls=llm_calls,
        max_tokens=llm_tokens,
        max_usd=llm_usd,
        timeout_s=llm_timeout,
        surrogate=surrogate or Surrogate.BOTH,
        key_variable=llm_key_env,
    )


def with_llm_options(without: str = "") -> Callable[[Command], Command]:
    """Return a decorator that shows Typer the options above in place of a command's parameter `llm`.

    The command then gets their `LlmSettings`, or None, as `llm`. `without` names an option to leave out.
    """
    llm_parameters = dict(inspect.signature(_read_settings).parameters)
    llm_parameters.pop(without, None)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**options: Any) -> None:
            llm_values = {name: options.pop(name) for name in llm_parameters}
            command(llm=_read_settings(**llm_values), **options)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name == "llm":
                parameters.extend(llm_parameters.values())
            else:
                parameters.append(parameter)
        # Typer reads both of these to learn a command's options.
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return wrapper

    return decorate
