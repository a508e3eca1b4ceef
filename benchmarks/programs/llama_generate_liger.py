"""Generates text from prompts of varying lengths with a small Llama and Liger-Kernel's operators.

The kernels are so small that the GPU waits for the host. A step is one request.
"""

import torch
from clock import print_step_time
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

BATCH = 4
LENGTHS = (37, 210, 96, 501)
NEW_TOKENS = 16
ROUNDS = 3

apply_liger_kernel_to_llama(fused_linear_cross_entropy=False)
torch.manual_seed(0)
config = LlamaConfig(
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=4,
    num_attention_heads=16,
    num_key_value_heads=4,
    vocab_size=32000,
    use_cache=True,
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).bfloat16()
    requests = [torch.randint(config.vocab_size, (BATCH, length)) for length in LENGTHS]
model.eval()


@torch.no_grad()
def generate(prompt):
    tokens = [prompt]
    cache = None
    for _ in range(NEW_TOKENS):
        output = model(input_ids=tokens[-1], past_key_values=cache, logits_to_keep=1)
        cache = output.past_key_values
        tokens.append(output.logits.argmax(-1))
    return torch.cat(tokens, 1)


each_shape = [(request,) for request in requests]
print_step_time(generate, warm_up=each_shape, timed=ROUNDS * each_shape)
