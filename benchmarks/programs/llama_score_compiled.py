"""Scores batches of texts of varying lengths with a small Llama under `torch.compile`."""

import torch
from clock import print_step_time
from transformers import LlamaConfig, LlamaForCausalLM

BATCH = 8
LENGTHS = (731, 212, 1024, 455, 96, 1390)
ROUNDS = 25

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
    requests = [torch.randint(config.vocab_size, (BATCH, length)) for length in LENGTHS]
model.eval()
for request in requests:
    torch._dynamo.maybe_mark_dynamic(request, 1)


@torch.no_grad()
@torch.compile
def score(text):
    """Return each text's mean log-probability."""
    log_probabilities = model(input_ids=text).logits.float().log_softmax(-1)
    return log_probabilities[:, :-1].gather(2, text[:, 1:, None]).mean((1, 2))


each_shape = [(request,) for request in requests]
print_step_time(score, warm_up=each_shape, timed=ROUNDS * each_shape)
