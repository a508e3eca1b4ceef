"""The prompts with which `tuner optimize` asks a language model to rewrite a kernel, or to repair a rewrite.

The model is shown a module with the kernel and its launching function, the GPU, the performance model's
advice, and how earlier attempts fared. `replies.py` reads its answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.records.extraction import Extraction, describe
from hardware_specs import GpuSpec
from tuner.formatting import format_time
from tuner.rewrite.attempt import ORIGINAL, Attempt
from tuner.rewrite.journal import Lesson

SHOWN_ATTEMPTS = 12
"""How many of the latest attempts a prompt lists."""
_BYTES_PER_KB = 1024
RULES = """- The launching function keeps its name and parameters, and writes the same results.
- It must stay right at other sizes, including odd ones, and whatever its tensors held before the call.
- It may allocate scratch tensors and launch several kernels.
- It may not hand its inputs to PyTorch's operators, change its inputs, keep anything between calls,
  wait for the GPU, use another stream or compute in less precision.
- Make tile sizes `tl.constexpr` parameters with plain numbers. They are tuned for you, as are `num_warps`
  and `num_stages`, so change the code and not only those.
- The tuner also tries loop and cache hints, constant sizes, the order of programs and persistent programs
  by itself. Change what those cannot: the algorithm, the layout or the division of the work."""
SYSTEM = f"""You make Triton kernels faster. Write your plan in two sentences, then one Python code block
with the whole new module: its imports, its kernels and the launching function.
{RULES}"""


@dataclass(frozen=True)
class Prompts:
    """A writer of the prompts for one launch. `SYSTEM` is the system prompt that goes with each."""

    extraction: Extraction
    """The launch, lifted out of its script as a module."""
    gpu: GpuSpec
    floor_us: float
    """The kernel's time at the GPU's peak rates, its "speed of light". 0 if that is unknown."""
    lessons: Sequence[Lesson]
    """Changes that were measured on other kernels."""

    def rewrite(self, parent: Attempt, attempts: Sequence[Attempt], number: int) -> str:
        """Ask for the attempt with this number, as an improvement on `parent`."""
        assessment = [f"At its best configuration: {parent.outcome}.", *parent.findings]
        lessons = [
            f"On a kernel bound by {lesson.bound}, this gave {lesson.speedup:.2f}x: {lesson.plan}"
            for lesson in self.lessons
        ]
        latest = [attempt for attempt in attempts if attempt.number != ORIGINAL][-SHOWN_ATTEMPTS:]
        history = [f"Tried: {attempt.plan or 'no plan'} -> {attempt.outcome}" for attempt in latest]
        request = f"Write rewrite {number}, unlike those tried."
        if parent.findings:  # Requests that are made in parallel are each pointed at another finding.
            request += f" Consider first: {parent.findings[number % len(parent.findings)]}"
        return _paragraphs(self._setting(parent.source), assessment, lessons, history, [request])

    def repair(self, failed: Attempt, number: int) -> str:
        """Ask for the attempt with this number, as a correction of one that failed."""
        failed_code = [f"This rewrite of it failed. Its plan: {failed.plan}", _code_block(failed.source)]
        request = f"{failed.outcome}. Repair it, as rewrite {number}."
        return _paragraphs(self._setting(self.extraction.source), failed_code, [request])

    def _setting(self, source: str) -> list[str]:
        """Return the lines that show the GPU, the module to start from, and how the module is called."""
        shared_kb = self.gpu.max_shared_bytes_per_block // _BYTES_PER_KB
        lines = [
            f"{self.gpu.name}, {self.gpu.target}, {self.gpu.sm_count} SMs, {shared_kb} KB each.",
            _code_block(source),
            f"It is called as {self.extraction.function}({describe(self.extraction.cases[0])}).",
        ]
        if self.floor_us:
            lines.append(f"The speed of light, with the launch, is {format_time(self.floor_us)}.")
        return lines


def _code_block(source: str) -> str:
    return f"```python\n{source}```"


def _paragraphs(*paragraphs: Sequence[str]) -> str:
    """Join lists of lines with a blank line between each two. Empty lists are left out."""
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
