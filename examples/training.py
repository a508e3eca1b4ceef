"""Two training steps of a small GPT, ResNet-50 or VGG-16. Usage: training.py gpt|resnet|vgg [BATCH]"""

import sys

import torch
from torch import nn
from torch.nn import functional


class GptBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, dropout_p=0.1, is_causal=True)
        x = x + functional.dropout(self.out(mixed.transpose(1, 2).flatten(2)), 0.1)
        return x + self.mlp(x)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        first = convolution(inputs, width, size=1, stride=1)
        second = convolution(width, width, size=3, stride=stride)
        third = convolution(width, 4 * width, size=1, stride=1)
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third)
        self.skip = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


def gpt(batch):
    blocks = (GptBlock(1024) for _ in range(8))
    model = nn.Sequential(nn.Embedding(32000, 1024), *blocks, nn.Linear(1024, 32000), nn.Flatten(0, 1))
    tokens = torch.randint(32000, (batch, 1024), device="cuda")
    return model.cuda(), tokens, tokens.roll(-1, 1).flatten()


def resnet(batch):
    layers = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for number in range(count):
            layers.append(Bottleneck(inputs, width, 2 if width > 64 and not number else 1))
            inputs = 4 * width
    return classifier(layers, inputs, batch)


def vgg(batch):
    layers = []
    inputs = 3
    for width, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            layers += convolution(inputs, width, 3, 1), nn.ReLU(inplace=True)
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return classifier(layers, inputs, batch // 2)


def classifier(layers, channels, batch):
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    return (
        model.cuda(),
        torch.randn(8 * batch, 3, 224, 224, device="cuda"),
        torch.randint(1000, (8 * batch,), device="cuda"),
    )


def trainer(kind="gpt", batch=16):
    """Return a function that runs one training step."""
    model, inputs, labels = {"gpt": gpt, "resnet": resnet, "vgg": vgg}[kind](int(batch))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


if __name__ == "__main__":
    step = trainer(*sys.argv[1:3])
    for _ in range(2):
        step()
