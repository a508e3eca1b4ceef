"""Fine-tunes a small open model as a forecaster with LoRA: supervised first, then with REINFORCE."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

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

MAX_TOKENS, BATCH, ROLLOUTS = 300, 6, 64
RANK, TUNED_SHARE = 16, 0.4
"""Only the last layers get adapters, so the backward pass stops early."""
SUPERVISED_RATE, REINFORCED_RATE = 1e-3, 1e-4
WARM_UP_STEPS = 8

Loss = Callable[[Any, Any], Any]
"""Takes the log-probabilities of the letters, and the true outcomes."""


@dataclass(frozen=True)
class TrainingPlan:
    """The number of questions in each stage."""

    supervised: int
    reinforced: int
    scored: int


class TrainableModel:
    def __init__(self, name: str) -> None:
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            base = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            cause, cure = str(error).splitlines()[0], "Give a Hugging Face model's name or folder."
            raise InputError(f"cannot load {name}: {cause} {cure}") from None
        spellings = [self.tokenizer.encode(letter, add_special_tokens=False) for letter in LETTERS]
        if not self.tokenizer.chat_template or max(map(len, spellings)) > 1:
            cure = "Use an instruct model."
            raise InputError(f"{name} has no chat template, or no token for each letter. {cure}")
        torch.manual_seed(0)
        layers, self._letters = base.config.num_hidden_layers, [token for (token,) in spellings]
        tuned = "|".join(map(str, range(int(layers * (1 - TUNED_SHARE)), layers)))
        adapters = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=rf".*\.({tuned})\..*_proj")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = peft.get_peft_model(base, adapters).to(self._device)

    def tokens(self, question: Question) -> list[int]:
        messages = [
            {"role": "system", "content": f"{SYSTEM} {FOR_A_LETTER}"},
            {"role": "user", "content": question.prompt},
        ]
        tokens = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        return list(tokens)

    def log_probabilities(self, questions: Sequence[Question]) -> Any:
        """Each letter's log-probability as the next token. The prompts' common prefix is computed once."""
        prompts = list(map(self.tokens, questions))
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        rests, body = [torch.tensor(prompt[shared:]) for prompt in prompts], self.model.get_decoder()
        cache = body(torch.tensor([prompts[0][:shared]], device=self._device), use_cache=True).cache
        cache.batch_repeat_interleave(len(rests))
        padded = torch.nn.utils.rnn.pad_sequence(rests, batch_first=True).to(self._device)
        states = body(padded, cache=cache).last_hidden_state
        last = states[range(len(rests)), [len(rest) - 1 for rest in rests]]
        return self.model.get_output_embeddings()(last).log_softmax(-1)[:, self._letters]

    def answer(self, questions: Sequence[Question]) -> Floats:
        with torch.no_grad():
            parts = [self.log_probabilities(batch).softmax(-1) for batch in _batches(questions)]
        return np.asarray(torch.cat(parts).cpu(), dtype=float)

    def learn(
        self, questions: Sequence[Question], loss: Loss, rate: float, progress: Callable[[str], None]
    ) -> None:
        weights = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        batches = _batches(questions)
        optimiser, losses = torch.optim.AdamW(weights, rate), []
        warming = min(WARM_UP_STEPS, len(batches) / 4)
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / warming, 1 - step / len(batches))
            outcomes = torch.tensor([question.outcome for question in batch], device=self._device)
            loss(answers := self.log_probabilities(batch), outcomes).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(supervised_loss(answers, outcomes).item())
            if (step + 1) % 20 == 0:
                progress(f"  {step + 1} of {len(batches)} steps, log loss {np.mean(losses[-20:]):.2f}")


def _batches(questions: Sequence[Question]) -> list[Sequence[Question]]:
    return [questions[start : start + BATCH] for start in range(0, len(questions), BATCH)]


def supervised_loss(log_probabilities: Any, outcomes: Any) -> Any:
    return torch.nn.functional.nll_loss(log_probabilities, outcomes)


def distance(first: Any, second: Any) -> Any:
    """A distance whose energy score is Brier plus ranked probability score, and so strictly proper."""
    either_fails = (first == FAILURE) != (second == FAILURE)
    return (first != second) / 2 + torch.where(either_fails, len(LETTERS) / 2, (first - second).abs()) / 4


def reinforced_loss(log_probabilities: Any, outcomes: Any) -> Any:
    """REINFORCE, with the mean reward of a question's rollouts as the baseline.

    A rollout's reward is its term of the energy score: higher near the truth and far from other rollouts.
    """
    policy = log_probabilities.log_softmax(-1)
    drawn = torch.multinomial(policy.exp(), ROLLOUTS, replacement=True)
    apart = distance(drawn[:, :, None], drawn[:, None, :]).sum(-1) / (ROLLOUTS - 1)
    rewards = apart - distance(drawn, outcomes[:, None])
    return -((rewards - rewards.mean(1, keepdim=True)) * policy.gather(1, drawn)).mean()


def train(
    trainee: TrainableModel,
    question_set: QuestionSet,
    plan: TrainingPlan,
    out: Path,
    progress: Callable[[str], None],
) -> ForecasterReport:
    """Fine-tune the model, score it after each stage, and write it to the folder `out`."""

    def short(count: int, left_out: bool, seed: int) -> list[Question]:
        drawn = question_set.questions(count, left_out, seed)
        return [question for question in drawn if len(trainee.tokens(question)) <= MAX_TOKENS]

    scored = short(plan.scored, True, 0)
    families = len(question_set.left_out)
    progress(f"Scoring it on {len(scored)} questions about {families} families that are left out.")
    answers = {"before training": trainee.answer(scored)}
    stages = (
        ("supervised", plan.supervised, supervised_loss, SUPERVISED_RATE),
        ("reinforced", plan.reinforced, reinforced_loss, REINFORCED_RATE),
    )
    for seed, (stage, count, loss, rate) in enumerate(stages, 1):
        progress(f"The {stage} stage, on {len(questions := short(count, False, seed))} questions.")
        trainee.learn(questions, loss, rate, progress)
        answers[stage] = trainee.answer(scored)
    trainee.model.merge_and_unload().save_pretrained(out)
    trainee.tokenizer.save_pretrained(out)
    return report(question_set, scored, answers)
