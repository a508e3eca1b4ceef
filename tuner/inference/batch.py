"""Splits a batch of requests into engine steps: prefill chunks, then decode steps until all have ended."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfmodel.operators.transformer import EngineStep
from tuner.inference.operator_tables import InferenceRequest

CHUNK_TOKENS = 16384
SAMPLED_STEPS = 16


@dataclass(frozen=True)
class RequestBatch:
    chunk: EngineStep
    chunks: int
    decodes: tuple[tuple[EngineStep, int], ...]
    """Sampled decode steps, each with the number of steps it stands for. Prefill gives the first token."""
    output_tokens: int
    kept_tokens: tuple[float, float]
    """The peak number of tokens in one layer's KV cache, without a sliding window and with one."""

    @property
    def decode_steps(self) -> int:
        return sum(count for _, count in self.decodes)

    @staticmethod
    def of(requests: Sequence[InferenceRequest], window: int) -> "RequestBatch":
        lengths = [(request.prompt_tokens, request.output_tokens) for request in requests]
        prompts, outputs = np.array(lengths, float).T
        total, window_tokens = float(prompts.sum()), window or math.inf
        chunks = math.ceil(total / CHUNK_TOKENS)
        # Prompts of this one length need as many tokens, and as many scores, as the real ones.
        length = float((prompts**2).sum()) / total
        chunk = EngineStep(False, total / length / chunks, length, length, len(prompts) / chunks)

        def decode(number: float) -> EngineStep:
            contexts = prompts[outputs > min(number, outputs.max() - 1)] + number
            count, windowed = len(contexts), np.minimum(contexts, window_tokens)
            return EngineStep(True, count, float(contexts.mean()), float(windowed.mean()), count)

        endings = np.quantile(outputs, np.linspace(0, 1, SAMPLED_STEPS // 2), method="nearest")
        edges = np.unique([*np.linspace(1, outputs.max(), SAMPLED_STEPS // 2 + 1).round(), *endings]).tolist()
        spans = list(pairwise(edges)) or [(1, 1)]
        decodes = tuple((decode(max(1, (first + end - 1) / 2)), int(end - first)) for first, end in spans)

        order = np.argsort(-outputs)  # Just before a request ends, those that are longer are all still there.
        peak = (np.cumsum(prompts[order]) + outputs[order] * np.arange(1, len(order) + 1)).max()
        kept = float(peak), float(min(peak, np.minimum(prompts + outputs, window_tokens).sum()))
        return RequestBatch(chunk, chunks, decodes, int(outputs.sum()), kept)
