"""Asks a language model for configurations. What it sends back is only ever read as data."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from collectors.records.config import Config, Setting
from collectors.records.launch import Launch
from perfmodel.advice.findings import advice, configuration_faults
from surrogate.llm.client import Client, Reply, json_in
from surrogate.llm.prompts import MAX_SOURCE_CHARACTERS
from tuner.backends.registry import backend_of
from tuner.results import Trial
from tuner.search.pool import LLM, Candidate, PoolView
from tuner.space.space import OPTIONS, Space

PROPOSALS, TOKENS_PER_VALUE, SHOWN_TRIALS = 6, 12, 5
TRIALS_BETWEEN_ROUNDS, MAX_ROUNDS = 5, 4
MAX_VALUE, MAX_STAGES = 65536, 12
SYSTEM = (
    f"You tune Triton kernels. Propose up to {PROPOSALS} untried configurations that may be faster. "
    'Answer only with JSON on one line: {"configs": [{"NAME": VALUE, ...}, ...]}.'
)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


class LlmProposer:
    """Asks for proposals in rounds. If `rows` is given, as in a replay, others are ignored."""

    def __init__(self, client: Client, pool: PoolView, rows: Sequence[Config] | None) -> None:
        self._client, self._pool, self._rows = client, pool, rows
        self._rounds = self._asked_at = 0
        self.pending: Future[Reply | None] | None = None

    def ask(self, leader: Candidate, trials: Sequence[Trial]) -> None:
        """Begin a round, if one is due."""
        due = not self._rounds or len(trials) >= self._asked_at + TRIALS_BETWEEN_ROUNDS
        if due and not self.pending and self._rounds < MAX_ROUNDS:
            self._rounds, self._asked_at = self._rounds + 1, len(trials)
            prompt = _prompt(self._pool, leader, trials)
            tokens = TOKENS_PER_VALUE * (PROPOSALS * len(leader.config) + 2)
            self.pending = self._client.ask(SYSTEM, prompt, tokens, _schema(self._pool.space))

    def collect(self, leader: Candidate) -> list[Candidate]:
        """Offer the pool what has arrived. A parameter that is not named keeps the leader's value."""
        if not (self.pending and self.pending.done()):
            return []
        reply, self.pending = self.pending.result(), None
        # Parse each innermost object separately, so that a truncated reply keeps its complete ones.
        given = list(filter(None, map(json_in, re.findall(r"{[^{}]*}", reply.text if reply else ""))))
        if reply and not given:
            self._client.warn(
                "The language model declined to propose, or was malformed. Those replies are ignored."
            )
        pool = self._pool
        checked = (validated(config, leader.config, pool.launch, pool.space) for config in given[:PROPOSALS])
        usable = [config for config in checked if config and (self._rows is None or config in self._rows)]
        return pool.offer(usable, LLM)


def validated(given: Any, leader: Config, launch: Launch, space: Space) -> Config | None:
    """A proposal as a full configuration, or None. It may exceed inferred ranges, but not the user's."""
    if not isinstance(given, dict):
        return None
    untuned = given.keys() - space.values.keys()
    if any(launch.settable.get(name, object()) != given[name] for name in untuned):
        return None
    config = {name: given.get(name, leader[name]) for name in space.values}
    acceptable = all(
        value == leader[name] or _acceptable(name, value, space) for name, value in config.items()
    )
    same_types = all(type(value) is type(leader[name]) for name, value in config.items())
    return config if same_types and acceptable and space.allows(config) and space.plausible(config) else None


def _acceptable(name: str, value: Setting, space: Space) -> bool:
    if value in space.values[name]:
        return True
    if name in space.overridden or type(value) is not int:
        return False
    if name == "num_warps":
        return value in (1, 2, 4, 8, 16, 32)
    return 1 <= value <= (MAX_STAGES if name == "num_stages" else 0 if name in OPTIONS else MAX_VALUE)


def _schema(space: Space) -> dict[str, Any]:
    fields = {name: {"type": _JSON_TYPES[type(values[0])]} for name, values in space.values.items()}
    config = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {
        "type": "object",
        "properties": {"configs": {"type": "array", "items": config}},
        "required": ["configs"],
    }


def _prompt(pool: PoolView, leader: Candidate, trials: Sequence[Trial]) -> str:
    gpu, launch, space = pool.gpu, pool.launch, pool.space
    backend = backend_of(launch)
    timed = [trial for trial in trials if trial.time_us]
    best = sorted(timed, key=lambda trial: trial.cost or 0)[:SHOWN_TRIALS]
    failed = [trial for trial in trials if not trial.time_us][-SHOWN_TRIALS:]
    lines = [
        f"GPU: {gpu.name}, {gpu.target}, {gpu.sm_count} SMs, {gpu.max_shared_bytes_per_block} shared bytes.",
        f"```{backend.source_language}\n{backend.source_text(launch)[:MAX_SOURCE_CHARACTERS]}\n```",
        f"Arguments: {launch.signature}; {launch.scalars}",
        *(
            f"{name}: {'only' if name in space.overridden else 'usually'} {_range(values)}"
            for name, values in space.values.items()
        ),
        f"Fixed: {', '.join(space.frozen) or 'nothing'}.",
        f"The leader is {json.dumps(leader.config)}.",
        *_explanation(pool, leader),
        *(f"Measured {trial.time_us:.3g} us: {json.dumps(trial.config)}" for trial in best),
        *(f"Failed with {trial.status}: {json.dumps(trial.config)}" for trial in failed),
    ]
    return "\n".join(lines)


def _range(values: Sequence[Setting]) -> str:
    return str(list(values)) if len(values) <= 16 else f"{values[0]}, {values[1]}, ..., {values[-1]}"


def _explanation(pool: PoolView, leader: Candidate) -> list[str]:
    if not ((plan := pool.plan(leader)) and (estimate := leader.estimate)):
        return []
    limits = sorted(estimate.limits_us.items(), key=lambda item: -item[1])[:4]
    alone = ", ".join(f"{name} {time_us:.3g} us" for name, time_us in limits)
    faults = [f"At that configuration, {fault}." for fault in configuration_faults(plan, estimate)]
    return [f"A model puts its limits at: {alone}.", *faults, *advice([], estimate)]
