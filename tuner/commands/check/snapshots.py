"""Takes the snapshot of a launch whose listed configurations have been compiled."""

import linecache
import os
from dataclasses import replace
from pathlib import Path

from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from collectors.source.text import definition_at
from perfmodel.explain import line_costs
from tuner.commands.check.baseline import CompiledConfig, ExpectedPick, Snapshot, SourceLine
from tuner.commands.predict.answers import Prediction
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import ranked


def snapshot_of(pool: CandidatePool, test: str) -> Snapshot:
    """Describe a pool's launch. `test` is the first test that makes it."""
    launch = pool.launch
    working = [
        candidate for candidate in ranked(pool.candidates) if Prediction.of(candidate).status == Status.OK
    ]
    plan = pool.plan(working[0]) if working else None
    cost_shares = {cost.line: cost.share for cost in line_costs(plan)} if plan else {}
    places = dict.fromkeys([*_places_of_definition(launch), *cost_shares])
    lines = [_source_line(place, cost_shares.get(place, 0.0)) for place in places]
    code_lines = tuple(line for line in lines if line.text and not line.text.startswith("#"))
    caller = launch.details.caller
    return Snapshot(
        kernel=launch.kernel,
        call_digest=launch.call_digest,
        arguments_digest=replace(launch.key, source="").digest,
        tensors=launch.tensors,
        scalars=launch.scalars,
        test=test,
        configs=tuple(map(_compiled_config, pool.candidates)),
        pick=_expected_pick(pool, working[0]) if working else None,
        definition=next(
            (line for line in code_lines if launch.kernel in line.text), _source_line(launch.source)
        ),
        caller=_source_line(f"{caller.file}:{caller.line}") if caller else None,
        lines=code_lines,
    )


def _compiled_config(candidate: Candidate) -> CompiledConfig:
    prediction = Prediction.of(candidate)
    binary_digest = candidate.build.digest if candidate.build else ""
    return CompiledConfig(candidate.config, prediction.status, prediction.detail, binary_digest)


def _expected_pick(pool: CandidatePool, candidate: Candidate) -> ExpectedPick:
    prediction = Prediction.of(candidate)
    plan = pool.plan(candidate)
    return ExpectedPick(
        config=candidate.config,
        time_us=prediction.time_us,
        low_us=prediction.low_us,
        high_us=prediction.high_us,
        facts=candidate.build.facts if candidate.build else None,
        options=plan.options if plan else None,
        workload=candidate.analysis.workload,
    )


def _places_of_definition(launch: Launch) -> list[str]:
    """Return the `file:line` of each line that defines a kernel, with its decorators."""
    file, _, first_line = launch.source.rpartition(":")
    line_count = len(definition_at(launch.source).splitlines())
    return [f"{file}:{int(first_line) + offset}" for offset in range(line_count)]


def _source_line(place: str, cost_share: float = 0.0) -> SourceLine:
    """Read the line at `file:line`. A baseline is shared, so it names no folder outside the working one."""
    file, _, number = place.rpartition(":")
    text = linecache.getline(file, int(number)).strip() if number.isdecimal() else ""
    path = Path(os.path.realpath(file))
    shown_path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name
    return SourceLine(f"{shown_path}:{number}", text, cost_share)
