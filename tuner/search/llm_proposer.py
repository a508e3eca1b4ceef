"""Asks a language model for configurations to try, in a few rounds over one search.

The prompt has the kernel's source, the space, the performance model's view of the leader, and the trials so
far. The leader is the best candidate at the time. A reply is only ever read as data: each proposal is checked
against the space, and then joins the pool like any other candidate.
"""

import json
import re
from collections.abc import Sequence
from concurrent.futures import Future

from collectors.records.config import Config, Setting
from collectors.records.launch import Launch
from perfmodel.advice.findings import advice, configuration_faults
from surrogate.llm.client import Client, Reply, json_in
from surrogate.llm.prompts import MAX_SOURCE_CHARACTERS, longest_limits
from tuner.backends.registry import backend_of
from tuner.results import Trial
from tuner.search.pool import LLM, Candidate, PoolView
from tuner.space.space import OPTIONS, Space

PROPOSALS = 6
"""The most configurations taken from one reply."""
TOKENS_PER_VALUE = 12
MAX_ROUNDS = 4
TRIALS_BETWEEN_ROUNDS = 5

# What the prompt shows.
SHOWN_TRIALS = 5
SHOWN_VALUES = 16

# What may be proposed beyond the values of the space.
MAX_CONSTANT = 65536
MAX_STAGES = 12
WARP_COUNTS = (1, 2, 4, 8, 16, 32)

SYSTEM = (
    f"You tune Triton kernels. Propose up to {PROPOSALS} untried configurations that may be faster. "
    'Answer only with JSON on one line: {"configs": [{"NAME": VALUE, ...}, ...]}.'
)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_INNERMOST_OBJECT = re.compile(r"{[^{}]*}")


class LlmProposer:
    """The rounds of proposals for one pool. At most one request is out at a time."""

    def __init__(self, client: Client, pool: PoolView, rows: Sequence[Config] | None) -> None:
        """If `rows` are given, as in a replay, any other proposal is ignored."""
        self._client = client
        self._pool = pool
        self._rows = rows
        self._rounds = 0
        self._trials_at_last_round = 0
        self.pending: Future[Reply | None] | None = None

    def ask(self, leader: Candidate, trials: Sequence[Trial]) -> None:
        """Begin a round in the background, if one is due."""
        is_due = self._rounds == 0 or len(trials) >= self._trials_at_last_round + TRIALS_BETWEEN_ROUNDS
        if not is_due or self.pending or self._rounds >= MAX_ROUNDS:
            return
        self._rounds += 1
        self._trials_at_last_round = len(trials)
        prompt = _prompt(self._pool, leader, trials)
        max_tokens = TOKENS_PER_VALUE * (PROPOSALS * len(leader.config) + 2)
        self.pending = self._client.ask(SYSTEM, prompt, max_tokens, _reply_schema(self._pool.space))

    def collect(self, leader: Candidate) -> list[Candidate]:
        """Offer the pool the proposals that have arrived, and return their candidates."""
        if not (self.pending and self.pending.done()):
            return []
        reply = self.pending.result()
        self.pending = None
        # Each innermost object is parsed by itself, so that a truncated reply keeps its complete ones.
        parsed = [json_in(text) for text in _INNERMOST_OBJECT.findall(reply.text if reply else "")]
        proposals = [proposal for proposal in parsed if proposal]
        if reply and not proposals:
            self._client.warn(
                "The language model declined to propose, or was malformed. Those replies are ignored."
            )
        usable = []
        for proposal in proposals[:PROPOSALS]:
            config = validated(proposal, leader.config, self._pool.launch, self._pool.space)
            if config and (self._rows is None or config in self._rows):
                usable.append(config)
        return self._pool.offer(usable, LLM)


def validated(proposal: object, leader: Config, launch: Launch, space: Space) -> Config | None:
    """Return a proposal as a full configuration, or None if it may not be tried.

    A parameter that is not named keeps the leader's value. A value may exceed a range that was inferred, but
    not one that the user gave. A parameter that is not tuned may be named only with the script's value.
    """
    if not isinstance(proposal, dict):
        return None
    for name in proposal.keys() - space.values.keys():
        if name not in launch.settable or proposal[name] != launch.settable[name]:
            return None
    config = {name: proposal.get(name, leader[name]) for name in space.values}
    for name, value in config.items():
        if type(value) is not type(leader[name]):
            return None
        if value != leader[name] and not _is_acceptable(name, value, space):
            return None
    return config if space.allows(config) and space.plausible(config) else None


def _is_acceptable(name: str, value: Setting, space: Space) -> bool:
    if value in space.values[name]:
        return True
    if name in space.overridden or type(value) is not int:
        return False
    if name == "num_warps":
        return value in WARP_COUNTS
    if name == "num_stages":
        return 1 <= value <= MAX_STAGES
    return name not in OPTIONS and 1 <= value <= MAX_CONSTANT


def _reply_schema(space: Space) -> dict[str, object]:
    """Return the JSON schema of a reply, for a server that can enforce one."""
    fields = {name: {"type": _JSON_TYPES[type(values[0])]} for name, values in space.values.items()}
    config = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {
        "type": "object",
        "properties": {"configs": {"type": "array", "items": config}},
        "required": ["configs"],
    }


def describe_launch(pool: PoolView) -> str:
    """Write the start of a prompt: the GPU, the kernel's source and its arguments."""
    gpu = pool.gpu
    launch = pool.launch
    backend = backend_of(launch)
    lines = [
        f"GPU: {gpu.name}, {gpu.target}, {gpu.sm_count} SMs, {gpu.max_shared_bytes_per_block} shared bytes.",
        f"```{backend.source_language}\n{backend.source_text(launch)[:MAX_SOURCE_CHARACTERS]}\n```",
        f"Arguments: {launch.signature}; {launch.scalars}",
    ]
    return "\n".join(lines)


def _prompt(pool: PoolView, leader: Candidate, trials: Sequence[Trial]) -> str:
    lines = [
        describe_launch(pool),
        *_lines_on_space(pool.space),
        f"The leader is {json.dumps(leader.config)}.",
        *_lines_on_limits(pool, leader),
        *_lines_on_trials(trials),
    ]
    return "\n".join(lines)


def _lines_on_space(space: Space) -> list[str]:
    lines = []
    for name, values in space.values.items():
        strictness = "only" if name in space.overridden else "usually"
        if len(values) <= SHOWN_VALUES:
            lines.append(f"{name}: {strictness} {list(values)}")
        else:
            lines.append(f"{name}: {strictness} {values[0]}, {values[1]}, ..., {values[-1]}")
    return [*lines, f"Fixed: {', '.join(space.frozen) or 'nothing'}."]


def _lines_on_limits(pool: PoolView, leader: Candidate) -> list[str]:
    """Say what the performance model takes to hold the leader back."""
    plan = pool.plan(leader)
    estimate = leader.estimate
    if not (plan and estimate):
        return []
    faults = [f"At that configuration, {fault}." for fault in configuration_faults(plan, estimate)]
    return [f"A model puts its limits at: {longest_limits(estimate)}.", *faults, *advice([], estimate)]


def _lines_on_trials(trials: Sequence[Trial]) -> list[str]:
    """List the best trials, and the latest failures."""
    timed = [trial for trial in trials if trial.time_us]
    best = sorted(timed, key=lambda trial: trial.cost or 0)[:SHOWN_TRIALS]
    failed = [trial for trial in trials if not trial.time_us][-SHOWN_TRIALS:]
    lines = [f"Measured {trial.time_us:.3g} us: {json.dumps(trial.config)}" for trial in best]
    lines += [f"Failed with {trial.status}: {json.dumps(trial.config)}" for trial in failed]
    return lines
