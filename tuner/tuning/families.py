"""Groups launches into families: the calls of one kernel that differ only in their sizes."""

from collections import Counter
from collections.abc import Sequence

from collectors.records.launch import ALL_KEPT, Launch


def families_of(launches: Sequence[Launch]) -> dict[str, list[Launch]]:
    """Return the launches of each family, in the script's order."""
    families: dict[str, list[Launch]] = {}
    for launch in launches:
        families.setdefault(launch.family, []).append(launch)
    return families


def sampled_families(launches: Sequence[Launch], ranged: bool) -> frozenset[str]:
    """Return the families that have too many shapes to search each, so that a few share one budget.

    With `ranged`, the script was run over a range of sizes, and that is every family with several shapes.
    Otherwise it is those of which a single run of the script makes very many.
    """
    sampled = {launch.family for launch in launches if launch.stands_in}
    if ranged:
        shapes = Counter(launch.family for launch in launches)
        sampled |= {family for family, count in shapes.items() if count > 1}
    else:
        shapes_in_one_run = Counter((launch.family, launch.script) for launch in launches)
        sampled |= {family for (family, _), count in shapes_in_one_run.items() if count > ALL_KEPT}
    return frozenset(sampled)
