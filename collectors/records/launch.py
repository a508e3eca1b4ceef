"""A launch: one distinct call that a script makes of a kernel, or of a host function that is tuned whole.

A launch holds no tensors. It is a recipe: a child process runs the script until a call with its key comes.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from collectors.errors import InputError
from collectors.records.call_key import CallKey
from collectors.records.call_outline import CallOutline
from collectors.records.config import UNSET_OPTIONS, Config, Setting
from collectors.records.data_kind import DataKind
from collectors.records.launch_details import LaunchDetails
from collectors.records.passed_constants import PassedConstants
from collectors.records.script import Script
from collectors.records.served import CallIdentity
from collectors.records.sizes import GridTerm, Scaling, Sizes, rule_inputs

TensorShapes = tuple[tuple[str, tuple[int, ...]], ...]
"""The dtype and the shape of each tensor."""

ALL_KEPT = 32
"""Up to this many shapes of a kernel in one run of a script are each kept, and each tuned."""


def format_shapes(tensors: TensorShapes) -> str:
    """Return text such as `float16[4096, 512], int32[64]`."""
    return ", ".join(f"{dtype}{list(shape)}" for dtype, shape in tensors)


@dataclass(frozen=True)
class LaunchReference:
    """A launch, as it is named to the process that captured it, with what has been learnt since."""

    call_digest: str
    grid_terms: tuple[GridTerm, ...] = ()
    scalings: tuple[Scaling, ...] = ()
    sizes: tuple[tuple[str, int], ...] = ()
    """If there are any, the captured call is changed to these sizes."""
    repeats_contents: bool = False


@dataclass(frozen=True)
class Launch:
    """The description of one distinct call, in terms that all backends share."""

    # Which call it is.
    script: Script
    key: CallKey
    details: LaunchDetails
    kernel: str
    """The name of the kernel, or of the host function."""
    source: str
    """Where the kernel is defined, as `file:line`."""
    tensors: TensorShapes
    scalars: str
    """The values of the other run-time arguments, for people to read."""
    family: str = ""
    """A digest that is the same for calls that differ only in their `sizes`."""
    sizes: Sizes = field(default_factory=dict)
    outline: CallOutline | None = None
    passed_constants: PassedConstants = field(default_factory=PassedConstants)

    # What a configuration may set.
    constants: Config = field(default_factory=dict)
    """The compile-time constants that are plain values, as the script launched the kernel."""
    options: Config = field(default_factory=dict)
    """The compiler options, as the script launched the kernel."""
    listed: tuple[Config, ...] = ()
    """The configurations that the script would time itself, starting with the one that ran."""
    choices: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)
    """The values that are declared for each parameter, as `tuner.param` and Kernel Tuner declare them."""
    derived: tuple[str, ...] = ()
    """The constants and options that the script computes from the others, as `triton.heuristics` does."""
    prunes: bool = False
    """Whether the script has a function that rules configurations out."""

    # How the script makes the call.
    calls: int = 1
    ranks: tuple[int, ...] = (0,)
    """The ranks of a distributed script that make the call."""
    deterministic: bool = False
    """Whether the script had asked torch for deterministic algorithms."""
    in_graph: bool = False
    """Whether the call is first made while a CUDA graph is being captured."""
    data_kinds: tuple[DataKind, ...] = ()
    """If the calls differ in data that steer them, the main kinds of those. The first kind is tuned on."""
    cut_short_s: float | None = None
    """If the script may never end, how long it had run when its capture stopped it."""
    serving_obstacle: str = ""
    """Why no winner can be served to this call, if so."""
    stands_in: bool = False
    """Whether `calls` includes calls at nearby sizes, because the script makes too many to keep."""
    resized: bool = False
    """Whether the script never made this call: it is the call with this `key`, changed to `sizes`."""
    repeats_contents: bool = False
    """Whether a resized call fills its integer tensors by repeating their contents, for a forecast."""

    @property
    def call_digest(self) -> str:
        return self.key.digest

    @property
    def signature(self) -> str:
        return format_shapes(self.tensors)

    @property
    def reference(self) -> LaunchReference:
        return LaunchReference(
            call_digest=self.call_digest,
            grid_terms=self.details.grid_terms,
            scalings=self.details.scalings,
            sizes=tuple(self.sizes.items()) if self.resized else (),
            repeats_contents=self.repeats_contents,
        )

    @property
    def rule_inputs(self) -> Sizes:
        """All the numbers that a rule may read of this call."""
        return rule_inputs(self.sizes, self.details.grid_inputs, self.key.grid)

    @property
    def identity(self) -> CallIdentity:
        """The facts that serving would have of this call."""
        return CallIdentity(
            kernel=self.kernel,
            call_digest=self.call_digest,
            family=self.family,
            sizes=self.sizes,
            rule_inputs=self.rule_inputs,
            obstacle=self.serving_obstacle,
            passed_constants=self.passed_constants,
        )

    @property
    def size_constants(self) -> tuple[str, ...]:
        """The constants that are counted among the `sizes`."""
        return tuple(self.passed_constants.as_sizes(self.sizes))

    @property
    def settable(self) -> Config:
        """Every parameter that a configuration may name, with the script's value."""
        unset = [name for name in self.details.backend_options if name not in self.options]
        return {**self.constants, **self.options, **{name: UNSET_OPTIONS[name] for name in unset}}

    @property
    def user_choices(self) -> Mapping[str, tuple[Setting, ...]]:
        """The `choices` that the script's author declared. Those of a function that we marked are ours."""
        return {} if self.details.marked else self.choices

    @property
    def chosen_by_script(self) -> set[str]:
        """The parameters that describe the script's choice: all but those that heuristics compute."""
        names = {*self.constants, *self.options}
        if self.options.get("num_ctas") == 1:  # Every `triton.Config` says so, unasked.
            names.remove("num_ctas")
        return names - set(self.derived)

    def at(self, sizes: Sizes) -> "Launch":
        """Return the same call at other sizes. The result can be analysed and compiled, but not run."""
        return replace(self, sizes=sizes, resized=True)

    def with_size_constants(self, names: Collection[str]) -> "Launch":
        """Return a copy that counts some constants among its sizes, and so is of a joined family."""
        sizes = {**self.sizes, **self.passed_constants.as_sizes(names)}
        return replace(self, family=self.passed_constants.joined_family(names), sizes=sizes)

    def with_details(self, **changes: object) -> "Launch":
        """Return a copy in which some fields of `details` are changed."""
        return replace(self, details=structs.replace(self.details, **changes))

    def with_geometry_of(self, other: "Launch") -> "Launch":
        """Return a copy whose grid follows its constants as was found in another capture of the call."""
        learnt = {"grid_terms": other.details.grid_terms, "scalings": other.details.scalings}
        return self.with_details(**{name: value for name, value in learnt.items() if value})

    def check_parameters(self, names: Iterable[str], where: str) -> None:
        """Raise InputError for a name that is no parameter. `where` says where the user gave the names."""
        for name in names:
            if name not in self.settable:
                known = ", ".join(self.settable)
                raise InputError(f"{self.kernel} has no parameter {name!r} (named {where}). It has: {known}.")
