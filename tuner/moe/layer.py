"""The part of a model's mixture-of-experts layer that one GPU holds."""

from dataclasses import dataclass

from collectors.errors import InputError
from tuner.export.moe_files import MoeFile
from tuner.inference.hugging_face import Experts

SCALES = {
    "bf16": (),
    "fp16": (),
    "fp8_w8a8": ("tensor", "channel", "block"),
    "int8_w8a8": ("channel", "block"),
    "int8_w8a16": ("channel",),
}
"""For each dtype, what one scale of the weights may cover. The first is the default."""
BLOCK_SIDES = (32, 64, 128, 256)


@dataclass(frozen=True)
class Layer:
    experts: int
    """On this GPU, with the shared ones that are fused."""
    routed_experts: int
    """Among which the router chooses, on all GPUs."""
    shared_experts: int
    """Those that the kernel runs for every token, as its last experts."""
    top_k: int
    """With those shared experts."""
    hidden: int
    width: int
    dtype: str
    activation_dtype: str
    scales: str
    """One of the dtype's `SCALES`, or empty."""
    block_shape: tuple[int, int] | None
    gated: bool = True

    @property
    def has_all_experts(self) -> bool:
        return self.experts >= self.routed_experts

    @property
    def per_channel_quant(self) -> bool:
        """The engines' flag, which says that activations have a scale for each token."""
        return self.scales == "channel" and self.dtype.endswith("a8")

    def file(self, engine: str, device_name: str, triton_version: str) -> MoeFile:
        shape = self.experts, self.width, self.dtype, self.block_shape, self.per_channel_quant
        return MoeFile(engine, device_name, triton_version, *shape)


def layer_on_one_gpu(
    model: Experts,
    dtype: str | None = None,
    scales: str | None = None,
    tp: int = 1,
    expert_parallel: bool = False,
    fuse_shared: bool = False,
) -> Layer:
    """`dtype` and `scales` default to the checkpoint's. Raises InputError if the sizes do not divide."""
    if (chosen := dtype or model.quantisation or model.dtype) not in SCALES:
        cause = f"--dtype is {dtype!r}" if dtype else f"the model's {chosen} weights cannot be tuned"
        raise InputError(f"{cause}. Give --dtype one of: {', '.join(SCALES)}.")
    if fuse_shared and (expert_parallel or not model.shared):
        raise InputError("--fuse-shared needs a model with n_shared_experts like its others, and no --ep.")
    divided, size = ("experts", model.routed) if expert_parallel else ("columns of an expert", model.width)
    if size % tp:
        raise InputError(f"the {size} {divided} do not divide among {tp} GPUs. Change --tp or --ep.")
    kind, block_shape = _scales(chosen, scales or (model.scales if chosen == model.quantisation else ""))
    width, shared = model.width if expert_parallel else model.width // tp, model.shared * fuse_shared
    if block_shape and any(size % side for size in (width, model.hidden) for side in block_shape):
        raise InputError(
            f"an expert of {width} by {model.hidden} on each GPU does not divide into blocks of "
            f"{block_shape[0]} by {block_shape[1]}. Lower --tp, or add --ep."
        )
    return Layer(
        experts=model.routed // tp if expert_parallel else model.routed + shared,
        routed_experts=model.routed,
        shared_experts=shared,
        top_k=model.top_k + shared,
        hidden=model.hidden,
        width=width,
        dtype=chosen,
        activation_dtype=model.dtype if kind else chosen,
        scales=kind,
        block_shape=block_shape,
        gated=model.gated,
    )


def _scales(dtype: str, given: str | tuple[int, int]) -> tuple[str, tuple[int, int] | None]:
    text, allowed = given if isinstance(given, str) else f"{given[0]},{given[1]}", SCALES[dtype]
    if not text:
        return next(iter(allowed), ""), None
    if not allowed:
        raise InputError(f"{dtype} weights have no scales. Drop --scales, or change --dtype.")
    blocks = {f"{rows},{columns}": (rows, columns) for rows in BLOCK_SIDES for columns in BLOCK_SIDES}
    if "block" in allowed and (block_shape := blocks.get(text.replace(" ", ""))):
        return "block", block_shape
    if text in allowed and text != "block":
        return text, None
    forms = ", ".join(allowed).replace("block", "a block such as 128,128 with sides of 32 to 256")
    raise InputError(f"{dtype} cannot have the scales {text!r:.40}. Give --scales one of: {forms}.")
