"""Measures the product, for the figures in `docs/figures.md`. `python -m benchmarks` lists what there is."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
"""The checkout."""
SCRIPTS = ROOT / "benchmarks/scripts"
"""Programs that stand for a user's own. The benchmarks run and tune them."""
