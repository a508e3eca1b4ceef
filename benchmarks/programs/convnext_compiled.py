"""Classifies images with a shallow ConvNeXt of timm's under `torch.compile`."""

import timm
import torch
from clock import print_step_time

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


print_step_time(step, warm_up=WARM_UP_STEPS * [()], timed=STEPS * [()])
