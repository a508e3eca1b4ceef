"""Calls a language model, with a cache of replies and limits on spending.

All use of litellm, the library that speaks to the providers, is here. A language model is only ever a help,
so once the client is set up, a provider's failure or a spending limit never stops a command: it gives one
warning and a reply of None. Text that comes back is untrusted, and is cleaned of secrets and of terminal
codes.
"""

import contextlib
import hashlib
import json
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import convert

from collectors.errors import InputError, RunError
from collectors.io.atomic_write import why_unwritable, write_atomically
from collectors.io.json_text import to_json
from collectors.io.printable import printable, printable_json
from surrogate.llm.budget import LlmBudget
from surrogate.llm.keys import MASK, NO_KEY, api_key, mask_secrets
from surrogate.llm.settings import LlmSettings, Spend

FORMAT = 1
"""The format of a cached reply."""
CACHE = Path(".tuner", "llm")
PARALLEL_CALLS = 4
MAX_FAILURES = 4
"""After this many failed calls in a row, the provider is not called again."""
RETRY_S = 1.0
MAX_RETRY_S = 30.0
FIRST_SERVER_ERROR = 500
"""The lowest HTTP status that is the server's fault."""
THINKING_TOKENS = 12_000
"""The extra room that each reply gets, if the model reasons before it answers."""
TOKENS_PER_TIMEOUT = 2_000
CHARACTERS_PER_TOKEN = 2
TEMPLATE_TOKENS = 40
"""These two overestimate a prompt's tokens, so that the budget reserved for a call is enough."""
PROBE_TOKENS = 16
TOP_LOGPROBS = 20
MAX_REPLY_CHARACTERS = 100_000
MAX_CAUSE_CHARACTERS = 200
MAX_JSON_STARTS = 8
"""How many opening braces in a reply are tried as the start of its JSON."""
_log = logging.getLogger(__name__)

LlmJson = dict[str, Any]
"""A JSON object that is sent to a model or read from its reply. Its values are unchecked."""
_ModelResponse = Any
"""What `litellm.completion` returns, in the layout of OpenAI's chat completions."""


class MalformedResponse(Exception):
    """The error for a provider's response that lacks a choice, its text or the token counts."""


@dataclass(frozen=True)
class Reply:
    """A language model's answer."""

    text: str
    tokens: int
    """The tokens of the prompt and the answer together."""
    first_token: Mapping[str, float] = field(default_factory=dict)
    """The probabilities of the likeliest first tokens, if they were requested and the provider has them."""


@dataclass(frozen=True)
class _ChatRequest:
    """A question for the model."""

    system: str
    prompt: str
    max_tokens: int
    temperature: float = 0
    schema: Mapping[str, object] | None = None
    """The JSON schema that the answer should follow."""
    logprobs: bool = False
    """Whether to ask for the probabilities of the likeliest tokens."""

    def arguments(self) -> LlmJson:
        """Return the arguments of `litellm.completion`. They are also the key of the cache."""
        arguments: LlmJson = {
            "messages": [
                {"role": "system", "content": self.system},
                {"role": "user", "content": self.prompt},
            ],
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
        }
        if self.schema:
            json_schema = {"name": "answer", "schema": self.schema}
            arguments["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if self.logprobs:
            arguments["logprobs"] = True
            arguments["top_logprobs"] = TOP_LOGPROBS
        return arguments


class Client:
    """A connection to one language model, which may be used from several threads.

    Constructing it makes a call or two, to learn what the model can do. That raises InputError if the model's
    name or key is wrong.
    """

    def __init__(self, settings: LlmSettings, warn: Callable[[str], None]) -> None:
        self.settings = settings
        self._show_warning = warn
        self._litellm = _import_litellm()
        errors = self._litellm.exceptions
        self._provider_errors = (*errors.LITELLM_EXCEPTION_TYPES, MalformedResponse)
        self._refusal_errors = (errors.BadRequestError, errors.UnprocessableEntityError)
        """The errors with which a provider rejects what a request asks for."""

        self._model = self._with_provider(settings.model)
        provider, _, _ = self._model.partition("/")
        self._key = api_key(settings, provider, self._litellm.openai_compatible_providers)

        self._lock = threading.RLock()
        self._call_slots = threading.Semaphore(PARALLEL_CALLS)
        self._warnings_shown: set[str] = set()
        self._failures_in_a_row = 0
        self._takes_schemas = True
        self._thinking_tokens = 0

        has_price = self._price_usd(prompt_tokens=1, reply_tokens=1) > 0
        self._budget = LlmBudget(settings, has_price)
        if not has_price and not settings.base_url:
            self.warn(f"litellm has no price for {settings.model}, so only calls and tokens are limited.")
        self.has_logprobs = self._probe()

    @property
    def spend(self) -> Spend:
        return self._budget.spend

    def ask(
        self,
        system: str,
        prompt: str,
        max_tokens: int,
        schema: Mapping[str, object] | None = None,
        temperature: float = 0,
    ) -> "Future[Reply | None]":
        """Start a call in the background. Its result is None if the provider fails or a limit is reached.

        With a `max_tokens` of 1, the reply has the probabilities of the likeliest tokens, where they exist.
        """
        request = _ChatRequest(
            system=system,
            prompt=prompt,
            max_tokens=max_tokens + self._thinking_tokens,
            temperature=temperature,
            schema=schema,
            logprobs=self.has_logprobs and max_tokens == 1,
        )
        cached = self._read_cache(request)
        prompt_tokens = len(system + prompt) // CHARACTERS_PER_TOKEN + TEMPLATE_TOKENS
        reserved_tokens = prompt_tokens + request.max_tokens
        reserved_usd = 0.0 if cached else self._price_usd(prompt_tokens, request.max_tokens)

        future: Future[Reply | None] = Future()
        reached_limit = self._budget.reserve(reserved_tokens, reserved_usd)
        if reached_limit:
            self.warn(f"The language model has reached {reached_limit}. The run goes on without it.")
            future.set_result(None)
            return future

        def answer() -> None:
            try:
                with self._call_slots:
                    reply = cached or self._fetch_or_warn(request)
            except Exception as error:  # A bug: `future.result()` raises it in the caller's thread.
                future.set_exception(error)
                return
            if cached:
                self._budget.record(cached_calls=1, tokens=cached.tokens)
            self._budget.release(reserved_tokens, reserved_usd)
            future.set_result(reply)

        threading.Thread(target=answer, daemon=True).start()  # A run that has ended does not wait for it.
        return future

    def warn(self, message: str) -> None:
        """Show a warning with its secrets masked, unless it has been shown before."""
        message = self._clean(message)
        with self._lock:
            if message not in self._warnings_shown:
                self._warnings_shown.add(message)
                self._show_warning(message)

    def _clean(self, text: str) -> str:
        """Mask secrets, the named key among them, and remove what a terminal would obey."""
        if self._key and self._key != NO_KEY:
            text = text.replace(self._key, MASK)
        return mask_secrets(printable(text))

    def _probe(self) -> bool:
        """Return whether the provider gives log-probabilities, and note if the model reasons first.

        The first try asks for one token with its probabilities. If that is refused or gives no text, the
        second asks for a few plain tokens. Raises InputError for a wrong model or key.
        """
        for logprobs in (True, False):
            is_last_try = not logprobs
            max_tokens = 1 if logprobs else PROBE_TOKENS
            request = _ChatRequest("Answer with one letter.", "Say A.", max_tokens, logprobs=logprobs)
            self._budget.record(calls=1)
            try:
                reply = self._fetch(request)
            except self._provider_errors as error:
                is_refusal = isinstance(error, self._refusal_errors)
                if is_refusal and is_last_try and re.search(r"max_\w*tokens", str(error)):
                    break
                if self._is_wrong_model_or_key(error) or (is_refusal and is_last_try):
                    raise self._unusable(error) from None
                if not is_refusal:  # The provider is failing for now. Cached replies may still serve.
                    self._note_failure(error)
                    cached = self._read_cache(request)
                    return bool(cached and cached.first_token)
            else:
                if reply.text.strip():
                    return bool(reply.first_token)
        # The few tokens left no room for an answer, or were refused as too few.
        self._thinking_tokens = THINKING_TOKENS
        return False

    def _is_wrong_model_or_key(self, error: Exception) -> bool:
        errors = self._litellm.exceptions
        if isinstance(
            error, (errors.AuthenticationError, errors.PermissionDeniedError, errors.NotFoundError)
        ):
            return True
        # litellm has no exception type for a missing key.
        return bool(re.search(r"api[_ ]key|credentials", str(error), re.IGNORECASE))

    def _unusable(self, error: Exception) -> InputError:
        """Build the error that tells the user what to check."""
        key = "its key, which --llm-key-env names" if self._key else "the provider's key in the environment"
        message = f"{self._model} cannot be used ({_summary(error)}). Check --llm, --llm-base, and {key}."
        return InputError(self._clean(message))

    def _fetch_or_warn(self, request: _ChatRequest) -> Reply | None:
        if self._failures_in_a_row >= MAX_FAILURES:
            return None
        try:
            reply = self._fetch(request)
        except self._provider_errors as error:
            self._note_failure(error)
            return None
        self._failures_in_a_row = 0
        return reply

    def _note_failure(self, error: Exception) -> None:
        with self._lock:
            self._failures_in_a_row += 1
            self.warn(f"A call to the language model failed ({_summary(error)}). The run goes on without it.")

    def _fetch(self, request: _ChatRequest) -> Reply:
        """Get a reply from the provider, record its cost, and cache it. Raises one of `_provider_errors`."""
        response = self._send_with_schema_if_taken(request)
        try:
            text = _without_thinking(response.choices[0].message.content or "")
            first_token = _first_token_probabilities(response)
            usage = response.usage
            tokens = usage.total_tokens
        except (AttributeError, IndexError, TypeError) as error:
            raise MalformedResponse(error) from error
        if not tokens:  # Some servers do not count.
            tokens = len(json.dumps(request.arguments()["messages"])) // CHARACTERS_PER_TOKEN
        self._budget.record(tokens=tokens, usd=self._price_usd(usage.prompt_tokens, usage.completion_tokens))
        reply = Reply(text=self._clean(text), tokens=tokens, first_token=first_token)
        self._write_cache(request, reply)
        return reply

    def _send_with_schema_if_taken(self, request: _ChatRequest) -> _ModelResponse:
        """Send a request. Once the provider has refused one with a schema, no schema is sent again."""
        if request.schema and self._takes_schemas:
            try:
                return self._send_with_retry(request)
            except self._refusal_errors:
                self._takes_schemas = False
        return self._send_with_retry(replace(request, schema=None))

    def _send_with_retry(self, request: _ChatRequest) -> _ModelResponse:
        """Send a request, and once more after a passing failure. litellm retries only some providers."""
        errors = self._litellm.exceptions
        try:
            return self._send(request)
        except self._provider_errors as error:
            is_passing = isinstance(error, (errors.RateLimitError, errors.Timeout, errors.APIConnectionError))
            is_servers_fault = getattr(error, "status_code", 0) >= FIRST_SERVER_ERROR
            if not (is_passing or is_servers_fault):
                raise
            time.sleep(_retry_after_s(error))
            return self._send(request)

    def _send(self, request: _ChatRequest) -> _ModelResponse:
        return self._litellm.completion(
            self._model,
            api_base=self.settings.base_url,
            api_key=self._key,
            timeout=self.settings.timeout_s * math.ceil(request.max_tokens / TOKENS_PER_TIMEOUT),
            max_retries=0,
            drop_params=True,
            **request.arguments(),
        )

    def _price_usd(self, prompt_tokens: int, reply_tokens: int) -> float:
        """Return the price of a call, or 0 if litellm knows none for the model."""
        try:
            costs = self._litellm.cost_per_token(self._model, prompt_tokens, reply_tokens)
        except Exception as error:  # litellm raises a bare Exception for a model that it does not know.
            _log.debug("No price for %s: %s", self._model, _summary(error))
            return 0.0
        return float(sum(costs))

    def _with_provider(self, name: str) -> str:
        """Add litellm's provider prefix. A user's server is assumed to speak OpenAI's protocol."""
        prefix, _, _ = name.partition("/")
        if self.settings.base_url and prefix not in self._litellm.provider_list:
            return f"openai/{name}"
        return name

    def _cache_path(self, request: _ChatRequest) -> Path:
        key = json.dumps([self._model, self.settings.base_url, request.arguments()], sort_keys=True)
        return CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _read_cache(self, request: _ChatRequest) -> Reply | None:
        """Return the cached reply to a request, or None if there is none that can be read."""
        try:
            stored = printable_json(json.loads(self._cache_path(request).read_bytes()))
            return convert(stored, Reply) if stored["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError) as error:
            _log.debug("No usable cached reply: %r", error)
            return None

    def _write_cache(self, request: _ChatRequest, reply: Reply) -> None:
        content = to_json({"format": FORMAT, **vars(reply)}).encode()
        try:
            write_atomically(self._cache_path(request), content, "")
        except RunError as error:
            self.warn(f"The language model's replies are not cached: {why_unwritable(CACHE) or error}")


def json_in(text: str) -> LlmJson:
    """Return the first JSON object in a reply, or else `{}`. Prose or a code fence may surround it."""
    starts = [match.start() for match in re.finditer("{", text)]
    for start in starts[:MAX_JSON_STARTS]:
        with contextlib.suppress(ValueError, RecursionError):
            parsed, _ = json.JSONDecoder().raw_decode(text, start)
            cleaned: LlmJson = printable_json(parsed)
            return cleaned
    return {}


def _retry_after_s(error: Exception) -> float:
    """Return the wait that the provider asks for in seconds, within a limit, or else a short one."""
    headers = getattr(error, "litellm_response_headers", None) or {}
    retry_after = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return min(float(retry_after), MAX_RETRY_S)
    return RETRY_S


def _without_thinking(text: str) -> str:
    """Remove the reasoning that open models write into a reply. They may run out of tokens before it ends."""
    _, _, after_thinking = text.rpartition("</think>")
    answer, _, _ = after_thinking.partition("<think>")
    return answer[:MAX_REPLY_CHARACTERS]


def _first_token_probabilities(response: _ModelResponse) -> dict[str, float]:
    logprobs = getattr(response.choices[0], "logprobs", None)
    positions = getattr(logprobs, "content", None)
    if not positions:
        return {}
    return {printable(entry.token): math.exp(min(entry.logprob, 0.0)) for entry in positions[0].top_logprobs}


def _summary(error: Exception) -> str:
    """Describe an error in one short line, without secrets or the names of the errors that litellm wraps."""
    first_line, _, _ = mask_secrets(str(error)).strip().partition("\n")
    cause = re.sub(r"^(?:litellm\.\w+: |\w+(?:Error|Exception)(?::| -) )+", "", first_line)
    return f"{type(error).__name__}: {cause[:MAX_CAUSE_CHARACTERS]}"


def _import_litellm() -> ModuleType:
    """Import litellm without letting it fetch its lists, read `.env` or print to standard output."""
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # It is read at a call, so it must stay.
    variables_before = set(os.environ)
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")
    try:
        import litellm
    except ImportError:
        raise InputError("--llm needs litellm. Run: pip install 'tuner[llm]'") from None
    finally:
        for name in set(os.environ) - variables_before:  # The user's script must not inherit them.
            del os.environ[name]
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").disabled = True
    module: ModuleType = litellm
    return module
