"""What a pass is given and gives, and the knobs that a launch of a transformed kernel sets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from collectors.records.config import Config, Setting
from collectors.transforms.kernel_code import KernelCode


@dataclass(frozen=True)
class DescriptorOf:
    """A tensor descriptor that each launch makes anew, over one of its tensors taken as a matrix."""

    argument: str
    shape: tuple[int, int]
    block: tuple[int, int]


Knob = Setting | tuple[int, ...] | DescriptorOf


@dataclass
class KnobSettings:
    """A call as the script would make it, which the passes turn into one of the transformed kernel."""

    integers: Mapping[str, int]
    """The call's run-time integers, by name."""
    grid: tuple[int, ...]
    """It has three axes."""
    knobs: dict[str, Knob] = field(default_factory=dict)
    """The values of the added parameters. One that is left out keeps its default."""


class Pass(ABC):
    """A kind of transformation.

    A transformation is named `subject.option`, as `loop1.num_stages` is. A number in the subject counts the
    loops, loads or stores in the order of the text, from 1. `chosen` is always those that the pass `handles`.
    """

    fits_one_call = False
    """Whether the pass's condition is shown only at one call's sizes, so that no rule may use it."""

    @abstractmethod
    def handles(self, subject: str, option: str) -> bool:
        """`subject` is given without its number."""

    @abstractmethod
    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        """Return the code with the pass's knobs. Raises Unpatchable."""

    def set_knobs(self, chosen: Config, settings: KnobSettings) -> None:
        """Set the knobs for one call. By default each transformation has one, which takes its value."""
        settings.knobs |= {knob_of(name): value for name, value in chosen.items()}


def knob_of(transformation: str) -> str:
    """Return the name of a transformation's knob, such as `LOOP1_NUM_STAGES`."""
    return transformation.replace(".", "_").upper()


def parts_of(transformation: str) -> tuple[str, int, str]:
    """Split a name such as `loop2.num_stages` into `loop`, the index 1, and `num_stages`."""
    numbered, _, option = transformation.partition(".")
    subject = numbered.rstrip("0123456789")
    number = int(numbered.removeprefix(subject) or 1)
    return subject, number - 1, option
