"""`--verbose`. It travels in the environment, so that child processes and served scripts log too."""

import logging
import os

from collectors.imports import OUR_PACKAGES

VARIABLE = "TUNER_VERBOSE"


def configure_logging() -> None:
    """If the variable is set, write our packages' logs to standard error. Other loggers stay as they are."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(name)s: %(message)s"))
    for logger in map(logging.getLogger, OUR_PACKAGES if os.environ.get(VARIABLE) else ()):
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.DEBUG)
