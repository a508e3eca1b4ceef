"""`tuner train --llm` and `tuner evaluate --llm`: a language model as a forecaster of kernels' speed.

A question, made from measured rows of a dataset, asks how fast one configuration of a kernel is against
another. The answer is a probability for each outcome: a range of speed-ups, or a failure, named by a letter.
Both commands report how well the model answers questions about kernel families that are left out of training.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from collectors.errors import InputError
from collectors.io.atomic_write import check_folder
from surrogate.llm.client import Client
from surrogate.llm.evaluation import report
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import LETTERS
from surrogate.llm.questions import QuestionSet
from surrogate.llm.settings import LlmSettings
from surrogate.model.trees import import_xgboost
from surrogate.training.samples import Sample
from tuner.cli import next_steps
from tuner.cli.display_models import show_report
from tuner.cli.output import finish, open_terminal, tell

SampleLoader = Callable[[], Sequence[Sample]]
"""Reads the datasets, which is slow. It is called once the options have been checked."""


@dataclass(frozen=True)
class QuestionCounts:
    """The number of questions for each stage of training, and for the report at its end."""

    supervised: int
    reinforced: int
    scored: int


def train(name: str, read_samples: SampleLoader, counts: QuestionCounts, out: Path, as_json: bool) -> None:
    """Fine-tune the Hugging Face model `name`, save it in the folder `out`, and print its scores."""
    is_occupied = out.is_file() or (out.is_dir() and any(out.iterdir()))
    if is_occupied or not out.parent.is_dir():
        raise InputError(f"--out is {out}. Give a new or empty folder, inside one that exists.")
    check_folder(out.parent, "--out")
    try:
        from surrogate.llm import training
    except ImportError as error:
        raise InputError(f"{error.name} is not installed. Run: pip install 'tuner[llm-training]'") from None
    import_xgboost()  # The report compares the language model with it.
    model = training.TrainableModel(name)
    plan = training.TrainingPlan(
        supervised=counts.supervised, reinforced=counts.reinforced, scored=counts.scored
    )
    scores = training.train(model, QuestionSet(read_samples()), plan, out, tell)
    show_report(scores, open_terminal(as_json))
    finish({"model": str(out), **vars(scores)}, as_json, next_steps.after_training_llm())


def evaluate(settings: LlmSettings, read_samples: SampleLoader, question_count: int, as_json: bool) -> None:
    """Ask a served model questions, and print its scores. An unusable answer counts as an even guess."""
    client = Client(settings, tell)
    import_xgboost()  # The report compares the language model with it.
    question_set = QuestionSet(read_samples())
    forecaster = Forecaster(client)
    questions = question_set.questions(question_count, left_out=True)
    tell(f"Asking {len(questions)} questions.")
    pending_replies = [forecaster.ask(question.prompt) for question in questions]
    answers = [forecaster.read(reply.result()) for reply in pending_replies]

    answered = sum(answer is not None for answer in answers)
    even_guess = np.full(len(LETTERS), 1 / len(LETTERS))
    probabilities = np.array([even_guess if answer is None else answer for answer in answers])
    scores = report(question_set, questions, {settings.model: probabilities})

    terminal = open_terminal(as_json)
    show_report(scores, terminal)
    terminal.print(f"It answered {answered} of them; the others count as even guesses. {client.spend}")
    document = {**vars(scores), "answered": answered, "llm": client.spend}
    finish(document, as_json, next_steps.after_evaluating_llm(), succeeded=answered > 0)
