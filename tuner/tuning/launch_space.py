"""Works out which configurations a run may try for one launch, given the user's flags."""

from dataclasses import replace

from collectors.devices.replay import Replay
from collectors.records.launch import Launch
from tuner.backends.registry import infer_space
from tuner.space.constraints import parse_constraint
from tuner.space.overrides import typed_overrides
from tuner.space.space import Space, space_of_rows
from tuner.tuning.context import RunContext


def space_of(launch: Launch, context: RunContext, replay: Replay | None = None) -> Space:
    """Return a launch's space: the rows of a replayed table, or else what its backend infers.

    A constraint of the user applies if this launch has all the parameters that it reads.
    """
    request = context.request
    if replay:
        space = space_of_table(launch, replay)
    else:
        overrides = typed_overrides(request.overrides, launch)
        compiler = context.capture.compiler
        space = infer_space(launch, compiler, context.gpu, overrides, checked=context.mode.has_trials)
    untuned = {name: value for name, value in launch.settable.items() if name not in space.values}
    constraints = [parse_constraint(text, untuned) for text in request.constraints]
    applicable = [constraint for constraint in constraints if constraint.names <= space.values.keys()]
    return replace(space, constraints=(*space.constraints, *applicable))


def space_of_table(launch: Launch, replay: Replay) -> Space:
    """Return the space that a replayed table spans. A constant with no column is frozen."""
    space = space_of_rows(replay.configs, replay.parameters)
    absent = [name for name in launch.constants if name not in space.values]
    return replace(space, frozen=dict.fromkeys(absent, "the table has no column for it"))
