"""Trains a small Llama under `torch.compile`."""

import torch
from clock import print_step_time
from transformers import LlamaConfig, LlamaForCausalLM

BATCH = 4
TOKENS = 2048
WARM_UP_STEPS = 3
STEPS = 25

torch.manual_seed(0)
config = LlamaConfig(
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=2,
    num_attention_heads=16,
    num_key_value_heads=4,
    vocab_size=32000,
    use_cache=False,
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).bfloat16()
    text = torch.randint(config.vocab_size, (BATCH, TOKENS))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
model.compile()


def step():
    model(input_ids=text, labels=text).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


print_step_time(step, warm_up=WARM_UP_STEPS * [()], timed=STEPS * [()])
