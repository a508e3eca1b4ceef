"""Lets `tuner optimize` start from what `tuner run` has found for the same launch."""

import ast
from dataclasses import replace

from collectors.records.extraction import Extraction
from collectors.records.launch import Launch
from collectors.records.transformations import Transformed
from collectors.source.edits import Unpatchable, apply_edits_to_text
from collectors.transforms.passes import hints_among
from hardware_specs import GpuSpec
from tuner.backends.triton.transform_patch import OpenedKernel
from tuner.store.winners import read_tuned


def stored_transformed(launch: Launch, gpu: GpuSpec) -> Transformed | None:
    """Return the transformed kernel that the store has for a launch, if any."""
    for winner in reversed(read_tuned(None, optional=True).winners):
        if (winner.site, winner.gpu) == (launch.call_digest, gpu.name):
            return winner.transformed
    return None


def with_hints(extraction: Extraction, transformed: Transformed) -> str | None:
    """Return a launch's module with the hints that won.

    The other transformations are for one call's sizes.
    """
    hints = hints_among(transformed.transformations)
    if not hints:
        return None
    source = extraction.source
    try:
        kernel = OpenedKernel(
            source, ast.parse(source), extraction.kernel, [replace(transformed, transformations=hints)]
        )
        return apply_edits_to_text(source, kernel.edits(as_defaults=True))
    except Unpatchable:
        return None
