"""Says what changed between two snapshots of a launch, and which lines of the source are responsible.

Lines are compared by their text, so that moving them changes nothing.
"""

from collections import defaultdict

from tuner.commands.check.baseline import Snapshot, SourceLine
from tuner.commands.check.verdict import BlamedLine

MAX_LINES = 4
"""The most lines of a kernel that are shown for one failure."""
MIN_GROWTH = 0.1
"""A line that was not edited is blamed if it adds this share of the launch's old time."""


def changes_between(old: Snapshot, new: Snapshot) -> tuple[str, ...]:
    """Return the differences in the name, the configuration and the arguments, as `BLOCK 64 -> 16`."""
    pairs: dict[str, tuple[object, object]] = {"name": (old.kernel, new.kernel)}
    if old.pick and new.pick:
        for name in {**old.pick.config, **new.pick.config}:
            pairs[name] = (old.pick.config.get(name), new.pick.config.get(name))
    pairs["tensors"] = (old.signature, new.signature)
    pairs["scalars"] = (old.scalars, new.scalars)
    return tuple(f"{name} {before} -> {after}" for name, (before, after) in pairs.items() if before != after)


def blamed_lines(old: Snapshot | None, new: Snapshot, time_ratio: float = 1.0) -> tuple[BlamedLine, ...]:
    """Return the lines to show for a failure of `new`: the edited ones first, by their growth in cost."""
    launching = [_blamed(new.caller, "launch")] if new.caller else []
    if not old:
        return (_blamed(new.definition, "kernel"), *launching)
    old_shares = _cost_shares_by_text(old)
    new_shares = _cost_shares_by_text(new)

    def growth(line: SourceLine) -> float:
        return new_shares[line.text] * time_ratio - old_shares.get(line.text, 0.0)

    by_growth = sorted(new.lines, key=growth, reverse=True)
    blamed = [_blamed(line, "edited") for line in by_growth if line.text not in old_shares]
    if not blamed:
        blamed = [_blamed(line, "removed") for line in old.lines if line.text not in new_shares]
    is_edited = bool(blamed)
    costlier = [line for line in by_growth if line.text in old_shares and growth(line) >= MIN_GROWTH]
    blamed += [_blamed(line, "costlier") for line in costlier]
    if is_edited and not changes_between(old, new):
        launching = []
    return (*launching, *blamed[:MAX_LINES]) or (_blamed(new.definition, "kernel"),)


def _cost_shares_by_text(launch: Snapshot) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    for line in launch.lines:
        shares[line.text] += line.cost_share
    return dict(shares)


def _blamed(line: SourceLine, role: str) -> BlamedLine:
    return BlamedLine(line.place, line.text, role)
