"""Finds how many ranks the job has that a serving process is part of."""

import multiprocessing
import os

import torch


def world_size() -> int:
    """With no process group and no launcher's variable, a spawned child is taken to be one of two ranks."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_world_size())
    declared = os.environ.get("WORLD_SIZE", "")
    if declared.isdecimal():
        return int(declared)
    return 2 if multiprocessing.parent_process() else 1
