"""`tuner train --llm` and `tuner evaluate --llm`."""

from collections.abc import Callable, Sequence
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
from tuner.cli.display_models import show_report
from tuner.cli.options import finish, open_console, tell

SampleLoader = Callable[[], Sequence[Sample]]


def train(name: str, samples: SampleLoader, counts: tuple[int, int, int], out: Path, as_json: bool) -> None:
    if not out.parent.is_dir() or out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"--out is {out}. Give a new or empty folder, inside one that exists.")
    check_folder(out.parent, "--out")
    try:
        from surrogate.llm import training
    except ImportError as error:
        raise InputError(f"{error.name} is not installed. Run: pip install 'tuner[llm-training]'") from None
    import_xgboost()  # The report compares with it.
    model = training.TrainableModel(name)
    result = training.train(model, QuestionSet(samples()), training.TrainingPlan(*counts), out, tell)
    show_report(result, open_console(as_json))
    finish(as_json and {"model": str(out), **vars(result)}, True)


def evaluate(settings: LlmSettings, samples: SampleLoader, count: int, as_json: bool) -> None:
    """A question that gets no usable answer counts as an even guess."""
    client = Client(settings, tell)
    import_xgboost()  # The report compares with it.
    question_set, forecaster = QuestionSet(samples()), Forecaster(client)
    questions = question_set.questions(count, left_out=True)
    tell(f"Asking {len(questions)} questions.")
    replies = [forecaster.ask(question.prompt) for question in questions]
    answers = [forecaster.read(reply.result()) for reply in replies]
    guess, answered = np.full(len(LETTERS), 1 / len(LETTERS)), sum(answer is not None for answer in answers)
    probabilities = np.array([guess if answer is None else answer for answer in answers])
    result = report(question_set, questions, {settings.model: probabilities})
    show_report(result, console := open_console(as_json))
    console.print(f"It answered {answered} of them; the others count as even guesses. {client.spend}")
    finish(as_json and {**vars(result), "answered": answered, "llm": client.spend}, answered > 0)
