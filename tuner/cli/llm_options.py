"""The options that choose a language model and limit it."""

import math
from enum import StrEnum
from typing import Annotated

import typer

from collectors.errors import InputError
from surrogate.llm.settings import Settings


class Surrogate(StrEnum):
    XGBOOST = "xgboost"
    LLM = "llm"
    BOTH = "both"


Llm = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="A language model, as litellm names it. It is sent your code."),
]
LlmBase = Annotated[str | None, typer.Option(metavar="URL", help="Its server, if that is your own.")]
LlmCalls = Annotated[int, typer.Option(min=1, help="The most calls to it.")]
LlmTokens = Annotated[int, typer.Option(min=1, help="The most tokens, sent and received.")]
LlmUsd = Annotated[float, typer.Option(min=0, help="The most to spend, at litellm's prices.")]
LlmTimeout = Annotated[
    float, typer.Option(min=0.1, max=3600, metavar="SECONDS", help="For each try of a call.")
]
SurrogateOption = Annotated[Surrogate | None, typer.Option(help="Whose forecasts count. With --llm: both.")]


def llm_settings(
    model: str | None, base_url: str | None, surrogate: Surrogate | None, *limits: float
) -> Settings | None:
    """The limits are on calls, tokens, dollars and seconds."""
    calls, tokens, usd, timeout_s = limits
    if not model:
        if base_url or surrogate in (Surrogate.LLM, Surrogate.BOTH):
            raise InputError("--llm-base and --surrogate need a language model. Name one with --llm.")
        return None
    if base_url and not base_url.startswith(("http://", "https://")):
        raise InputError("--llm-base is not a URL. Write it as http://127.0.0.1:8000/v1.")
    if math.isnan(usd + timeout_s):
        raise InputError("--llm-usd and --llm-timeout must be numbers.")
    return Settings(model, base_url, int(calls), int(tokens), usd, timeout_s)
