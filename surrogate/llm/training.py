"""Fine-tunes a small open language model to forecast kernels' speed-ups, for `tuner train --llm`.

A *question* asks how a candidate configuration compares with a reference. The model answers with one letter,
which stands for an *outcome*: failure, or a bin of speed-up. Its forecast is thus the probabilities that it
gives to those letters as the next token. Only low-rank adapters are trained (LoRA; Hu et al., 2021), in two
stages:

1. Supervised, on the log loss of the true letter.
2. REINFORCE (Williams, 1992), with a reward that also gives credit for a bin near the true one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

from collectors.errors import InputError
from surrogate.arrays import Floats
from surrogate.llm.evaluation import ForecasterReport, report
from surrogate.llm.outcomes import FAILURE, LETTERS
from surrogate.llm.prompts import FOR_A_LETTER, SYSTEM
from surrogate.llm.questions import Question, QuestionSet

MAX_TOKENS = 300
"""Longer questions are dropped."""
BATCH = 6
ROLLOUTS = 64
"""How many answers are sampled for each question in the second stage."""
RANK = 16
TUNED_SHARE = 0.4
"""Only this share of the layers, the last ones, gets adapters, so the backward pass stops early."""
SUPERVISED_RATE = 1e-3
REINFORCED_RATE = 1e-4
WARM_UP_STEPS = 8
MAX_GRADIENT_NORM = 1.0
STEPS_PER_REPORT = 20

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Takes each question's log-probabilities of the letters, and the true outcomes."""


@dataclass(frozen=True)
class TrainingPlan:
    """The number of questions in each stage, and the number on which the model is scored."""

    supervised: int
    reinforced: int
    scored: int


class TrainableModel:
    """A Hugging Face model with fresh adapters. Constructing it raises InputError for an unsuitable model."""

    def __init__(self, name: str) -> None:
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            base = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            cause, _, _ = str(error).partition("\n")
            raise InputError(
                f"cannot load {name}: {cause} Give a Hugging Face model's name or folder."
            ) from None
        spellings = [self.tokenizer.encode(letter, add_special_tokens=False) for letter in LETTERS]
        if not self.tokenizer.chat_template or any(len(spelling) > 1 for spelling in spellings):
            raise InputError(
                f"{name} has no chat template, or no token for each letter. Use an instruct model."
            )
        self._letter_tokens = [token for (token,) in spellings]
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.model = peft.get_peft_model(base, _adapters(base.config.num_hidden_layers)).to(self._device)

    def tokens(self, question: Question) -> list[int]:
        """Return a question's tokens, up to where the model's answer begins."""
        messages = [
            {"role": "system", "content": f"{SYSTEM} {FOR_A_LETTER}"},
            {"role": "user", "content": question.prompt},
        ]
        tokens = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        return list(tokens)

    def log_probabilities(self, questions: Sequence[Question]) -> torch.Tensor:
        """Return a row for each question, with each letter's log-probability as the next token."""
        prompts = [self.tokens(question) for question in questions]
        decoder = self.model.get_decoder()

        # The prompts' common prefix is computed once, and its keys and values are copied for each prompt.
        prefix_length = _common_prefix_length(prompts)
        prefix = torch.tensor([prompts[0][:prefix_length]], device=self._device)
        cache = decoder(prefix, use_cache=True).cache
        cache.batch_repeat_interleave(len(prompts))

        suffixes = [torch.tensor(prompt[prefix_length:]) for prompt in prompts]
        padded = torch.nn.utils.rnn.pad_sequence(suffixes, batch_first=True).to(self._device)
        states = decoder(padded, cache=cache).last_hidden_state
        last_positions = [len(suffix) - 1 for suffix in suffixes]
        logits = self.model.get_output_embeddings()(states[range(len(prompts)), last_positions])
        return logits.log_softmax(-1)[:, self._letter_tokens]

    def answer(self, questions: Sequence[Question]) -> Floats:
        """Return a row for each question, with the probability of each outcome."""
        with torch.no_grad():
            forecasts = [self.log_probabilities(batch).softmax(-1) for batch in _batches(questions)]
        return np.asarray(torch.cat(forecasts).cpu(), dtype=float)

    def learn(
        self, questions: Sequence[Question], loss: Loss, rate: float, progress: Callable[[str], None]
    ) -> None:
        """Take one pass over the questions with AdamW. The rate warms up, and then falls linearly."""
        weights = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(weights, rate)
        batches = _batches(questions)
        warm_up_steps = min(WARM_UP_STEPS, len(batches) / 4)
        log_losses = []
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / warm_up_steps, 1 - step / len(batches))
            outcomes = torch.tensor([question.outcome for question in batch], device=self._device)
            log_probabilities = self.log_probabilities(batch)
            loss(log_probabilities, outcomes).backward()
            torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
            optimiser.step()
            optimiser.zero_grad()

            log_losses.append(supervised_loss(log_probabilities, outcomes).item())
            if (step + 1) % STEPS_PER_REPORT == 0:
                recent_loss = np.mean(log_losses[-STEPS_PER_REPORT:])
                progress(f"  {step + 1} of {len(batches)} steps, log loss {recent_loss:.2f}")


def _adapters(layers: int) -> peft.LoraConfig:
    """Configure an adapter for every projection in the last layers."""
    first_tuned = int(layers * (1 - TUNED_SHARE))
    tuned_numbers = "|".join(str(layer) for layer in range(first_tuned, layers))
    return peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=rf".*\.({tuned_numbers})\..*_proj")


def _common_prefix_length(prompts: Sequence[Sequence[int]]) -> int:
    """Count the tokens with which all the prompts begin, always leaving each prompt its last token."""
    max_length = min(len(prompt) for prompt in prompts) - 1
    for position in range(max_length):
        if any(prompt[position] != prompts[0][position] for prompt in prompts):
            return position
    return max_length


def _batches(questions: Sequence[Question]) -> list[Sequence[Question]]:
    return [questions[start : start + BATCH] for start in range(0, len(questions), BATCH)]


def supervised_loss(log_probabilities: torch.Tensor, outcomes: torch.Tensor) -> torch.Tensor:
    """Return the mean log loss of the true outcomes."""
    return torch.nn.functional.nll_loss(log_probabilities, outcomes)


def reinforced_loss(log_probabilities: torch.Tensor, outcomes: torch.Tensor) -> torch.Tensor:
    """Return the loss of REINFORCE, with the mean reward of a question's rollouts as the baseline.

    A rollout is a sampled answer. Its reward is its term of the energy score: higher near the truth, and
    higher far from the other rollouts. That score is strictly proper, so the honest forecast earns the most.
    """
    policy = log_probabilities.log_softmax(-1)
    rollouts = torch.multinomial(policy.exp(), ROLLOUTS, replacement=True)
    pair_distances = _outcome_distance(rollouts[:, :, None], rollouts[:, None, :])
    distance_from_others = pair_distances.sum(-1) / (ROLLOUTS - 1)
    rewards = distance_from_others - _outcome_distance(rollouts, outcomes[:, None])
    advantages = rewards - rewards.mean(1, keepdim=True)
    return -(advantages * policy.gather(1, rollouts)).mean()


def _outcome_distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Return a distance whose energy score is the Brier score plus a share of the ranked probability score.

    Two bins are as far apart as their numbers. Failure is equally far from every bin.
    """
    only_one_fails = (first == FAILURE) != (second == FAILURE)
    bins_apart = torch.where(only_one_fails, len(LETTERS) / 2, (first - second).abs())
    return (first != second) / 2 + bins_apart / 4


def train(
    trainee: TrainableModel,
    question_set: QuestionSet,
    plan: TrainingPlan,
    out: Path,
    progress: Callable[[str], None],
) -> ForecasterReport:
    """Fine-tune the model, score it after each stage, and write it to the folder `out`."""

    def draw_short_questions(count: int, left_out: bool, seed: int) -> list[Question]:
        drawn = question_set.questions(count, left_out, seed)
        return [question for question in drawn if len(trainee.tokens(question)) <= MAX_TOKENS]

    scored = draw_short_questions(plan.scored, left_out=True, seed=0)
    families = len(question_set.left_out)
    progress(f"Scoring it on {len(scored)} questions about {families} families that are left out.")
    answers = {"before training": trainee.answer(scored)}
    stages = (
        ("supervised", plan.supervised, supervised_loss, SUPERVISED_RATE),
        ("reinforced", plan.reinforced, reinforced_loss, REINFORCED_RATE),
    )
    for seed, (stage, count, loss, rate) in enumerate(stages, start=1):
        questions = draw_short_questions(count, left_out=False, seed=seed)
        progress(f"The {stage} stage, on {len(questions)} questions.")
        trainee.learn(questions, loss, rate, progress)
        answers[stage] = trainee.answer(scored)
    trainee.model.merge_and_unload().save_pretrained(out)
    trainee.tokenizer.save_pretrained(out)
    return report(question_set, scored, answers)
