import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """The mean cross-entropy loss of a batch of logits."""

    def __init__(self):
        super().__init__()

    def forward(self, predictions, targets):
        return F.cross_entropy(predictions, targets)


batch_size = 3072
num_classes = 10000


def get_inputs():
    return [torch.randn(batch_size, num_classes), torch.randint(0, num_classes, (batch_size,))]


def get_init_inputs():
    return []
