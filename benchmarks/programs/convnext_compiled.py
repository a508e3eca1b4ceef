"""Classifies images with a shallow ConvNeXt of timm's under `torch.compile`."""

import time

import timm
import torch

BATCH = 128
WARM_UP_STEPS = 5
STEPS = 120

torch.manual_seed(0)
model = timm.create_model("convnext_tiny", pretrained=False, depths=(2, 2, 2, 2))
model = model.to("cuda", torch.bfloat16, memory_format=torch.channels_last).eval()
model.compile()
images = torch.randn(BATCH, 3, 224, 224, device="cuda", dtype=torch.bfloat16)
images = images.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def step():
    return model(images).argmax(-1)


for _ in range(WARM_UP_STEPS):
    step()
torch.cuda.synchronize()
began = time.perf_counter()
for _ in range(STEPS):
    step()
torch.cuda.synchronize()
print(f"time_us={1e6 * (time.perf_counter() - began) / STEPS:.1f}")
