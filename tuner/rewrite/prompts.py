"""What a language model is told when it is asked for a rewrite or a repair."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.records.extraction import Extraction, describe
from hardware_specs import GpuSpec
from tuner.formatting import format_time
from tuner.rewrite.attempt import ORIGINAL, Attempt
from tuner.rewrite.journal import Lesson

SHOWN_ATTEMPTS = 12
RULES = """- The launching function keeps its name and parameters, and writes the same results.
- It must stay right at other sizes, including odd ones, and whatever its tensors held before the call.
- It may allocate scratch tensors and launch several kernels.
- It may not hand its inputs to PyTorch's operators, change its inputs, keep anything between calls,
  wait for the GPU, use another stream or compute in less precision.
- Make tile sizes `tl.constexpr` parameters with plain numbers. They are tuned for you, as are `num_warps`
  and `num_stages`, so change the code and not only those."""
SYSTEM = f"""You make Triton kernels faster. Write your plan in two sentences, then one Python code block
with the whole new module: its imports, its kernels and the launching function.
{RULES}"""


@dataclass(frozen=True)
class Prompts:
    extraction: Extraction
    gpu: GpuSpec
    floor_us: float
    lessons: Sequence[Lesson]

    def rewrite(self, parent: Attempt, attempts: Sequence[Attempt], number: int) -> str:
        """Parallel requests on one parent are each pointed at another of its findings."""
        tried = [own for own in attempts if own.number != ORIGINAL][-SHOWN_ATTEMPTS:]
        focus = parent.findings[number % len(parent.findings)] if parent.findings else ""
        return _sections(
            self._setting(parent.source),
            [f"At its best configuration: {parent.outcome}.", *parent.findings],
            [
                f"On a kernel bound by {own.bound}, this gave {own.speedup:.2f}x: {own.plan}"
                for own in self.lessons
            ],
            [f"Tried: {own.plan or 'no plan'} -> {own.outcome}" for own in tried],
            [f"Write rewrite {number}, unlike those tried." + f" Consider first: {focus}" * bool(focus)],
        )

    def repair(self, failed: Attempt, number: int) -> str:
        return _sections(
            self._setting(self.extraction.source),
            [f"This rewrite of it failed. Its plan: {failed.plan}", f"```python\n{failed.source}```"],
            [f"{failed.outcome}. Repair it, as rewrite {number}."],
        )

    def _setting(self, source: str) -> list[str]:
        gpu = self.gpu
        return [
            f"{gpu.name}, {gpu.target}, {gpu.sm_count} SMs, {gpu.max_shared_bytes_per_block >> 10} KB each.",
            f"```python\n{source}```",
            f"It is called as {self.extraction.function}({describe(self.extraction.cases[0])}).",
            *[f"The speed of light, with the launch, is {format_time(self.floor_us)}."] * bool(self.floor_us),
        ]


def _sections(*sections: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
