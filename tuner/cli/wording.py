"""The words and the cells that several commands' tables share."""

from collections.abc import Mapping

from surrogate.model.forecast import Basis

INTERVAL = "90% interval"
LIMITED_BY = "limited by"
TRAINED_ON = "model trained on"
LAYOUT_LEGEND = "tp splits each layer among that many GPUs, and pp splits the layers into stages."
_BASIS_LABELS = {
    Basis.GPU: "this GPU",
    Basis.ARCHITECTURE: "a similar GPU",
    Basis.SPEC: "no similar GPU",
}


def basis_label(basis: Basis | None) -> str:
    """Say how close to a GPU the measurements were that trained the model, to follow `TRAINED_ON`."""
    return _BASIS_LABELS[basis] if basis else ""


def interval_cell(low_us: float | None, high_us: float | None) -> str:
    return f"{low_us:.1f} to {high_us:.1f}" if low_us and high_us else ""


def counted(count: int, noun: str) -> str:
    """Return `1 call` or `1,000 calls`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def limits_label(meets_limits: bool, at_risk: bool) -> str:
    """Say whether a predicted latency is within the user's limits.

    A prediction is at risk if the slow end of its interval is not within them.
    """
    if at_risk:
        return "at risk"
    return "met" if meets_limits else "missed"


def layout_label(tp: int, pp: int, dp: int = 1, ep: bool = False) -> str:
    """Say how a model is split among GPUs, by the names of the flags: `tp 4, pp 2`, or `1 GPU`."""
    degrees = {"tp": tp, "pp": pp, "dp": dp}
    parts = [f"{name} {degree}" for name, degree in degrees.items() if degree > 1]
    if ep:
        parts.append("ep")
    return ", ".join(parts) or "1 GPU"


def describe_fast_p(shares_by_speed_up: Mapping[str, float]) -> str:
    """Explain KernelBench's score, and give it for each speed-up."""
    scores = ", ".join(f"fast_{speed_up}={share:.2f}" for speed_up, share in shares_by_speed_up.items())
    meaning = "fast_p is the share of files that are right, and over p times as fast as the reference"
    return f"KernelBench's scores: {scores}. {meaning}."
