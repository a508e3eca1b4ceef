"""Decodes batches of varying sizes through the token mixers of a Gated DeltaNet, with fla-core's kernels."""

import torch
from clock import print_step_time
from fla import modules, ops
from torch import nn

BATCHES = (512, 320, 448)
HIDDEN = 2048
HEADS = 32
HEAD_WIDTH = 128
LAYERS = 2
ROUNDS = 100


class GatedDelta(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(HIDDEN)
        self.projections = nn.ModuleList(nn.Linear(HIDDEN, HEADS * HEAD_WIDTH, bias=False) for _ in range(4))
        self.decay = nn.Linear(HIDDEN, HEADS)
        self.strength = nn.Linear(HIDDEN, HEADS)
        self.gated_norm = modules.FusedRMSNormGated(HEAD_WIDTH)
        self.out = nn.Linear(HEADS * HEAD_WIDTH, HIDDEN, bias=False)

    def forward(self, x, state):
        normed = self.norm(x)
        q, k, v, gate = (project(normed).unflatten(2, (HEADS, -1)) for project in self.projections)
        mixed, state = ops.fused_recurrent_gated_delta_rule(
            q=q,
            k=k,
            v=v,
            g=nn.functional.logsigmoid(self.decay(normed).float()),
            beta=self.strength(normed).sigmoid(),
            initial_state=state,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        return x + self.out(self.gated_norm(mixed, gate).flatten(2)), state


def new_request(batch):
    """Return the embeddings of a batch's next tokens, and each layer's state."""
    states = [torch.randn(batch, HEADS, HEAD_WIDTH, HEAD_WIDTH) for _ in range(LAYERS)]
    return torch.randn(batch, 1, HIDDEN, dtype=torch.bfloat16), states


torch.manual_seed(0)
with torch.device("cuda"):
    layers = nn.ModuleList(GatedDelta() for _ in range(LAYERS)).to("cuda", torch.bfloat16)
    requests = [new_request(batch) for batch in BATCHES]


@torch.no_grad()
def decode(request):
    x, states = request
    for index, layer in enumerate(layers):
        x, states[index] = layer(x, states[index])
    return x


each_shape = [(request,) for request in requests]
print_step_time(decode, warm_up=each_shape, timed=ROUNDS * each_shape)
