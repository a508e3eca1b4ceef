"""A transformer block in plain PyTorch, for `tuner predict`."""

import torch
from torch import nn
from torch.nn import functional

qkv = nn.Linear(2048, 6144).to("cuda", torch.bfloat16)
up = nn.Linear(2048, 8192).to("cuda", torch.bfloat16)
down = nn.Linear(8192, 2048).to("cuda", torch.bfloat16)
x = torch.randn(4, 2048, 2048, device="cuda", dtype=torch.bfloat16)
with torch.no_grad():
    heads = qkv(functional.layer_norm(x, (2048,))).view(4, 2048, 3, 16, 128).permute(2, 0, 3, 1, 4)
    x = x + functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
    x = x + down(functional.gelu(up(functional.rms_norm(x, (2048,)))))
