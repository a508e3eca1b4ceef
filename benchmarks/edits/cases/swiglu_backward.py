"""The backward pass of SwiGLU, silu(gate) * up."""

import torch
import triton
import triton.language as tl


@triton.jit
def swiglu_bwd_kernel(grad_ptr, gate_ptr, up_ptr, dgate_ptr, dup_ptr, numel, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < numel
    grad = tl.load(grad_ptr + offsets, mask=mask).to(tl.float32)
    gate = tl.load(gate_ptr + offsets, mask=mask).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=mask).to(tl.float32)
    sig = tl.sigmoid(gate)
    silu = gate * sig
    dup = grad * silu
    dgate = grad * up * (sig + silu * (1.0 - sig))
    tl.store(dgate_ptr + offsets, dgate.to(dgate_ptr.dtype.element_ty), mask=mask)
    tl.store(dup_ptr + offsets, dup.to(dup_ptr.dtype.element_ty), mask=mask)


TOKENS = 2048
INTERMEDIATE = 14336
BLOCK = 1024

gate = torch.randn(TOKENS, INTERMEDIATE, device="cuda", dtype=torch.bfloat16)
up = torch.randn_like(gate)
grad = torch.randn_like(gate)
dgate = torch.empty_like(gate)
dup = torch.empty_like(up)
numel = gate.numel()
swiglu_bwd_kernel[(triton.cdiv(numel, BLOCK),)](grad, gate, up, dgate, dup, numel, BLOCK, num_warps=4)
