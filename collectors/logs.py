"""Sets up the logs of `--verbose`. The flag travels in the environment, so that children log too."""

import logging
import os

from collectors.imports import OUR_PACKAGES

VARIABLE = "TUNER_VERBOSE"


def configure_logging() -> None:
    """If the variable is set, write our packages' logs to standard error. Other loggers stay as they are."""
    if not os.environ.get(VARIABLE):
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(name)s: %(message)s"))
    for package in OUR_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.DEBUG)
