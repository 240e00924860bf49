"""Remarks and progress go to the logger `shiftjax`, which a program can silence or redirect."""

import logging
import sys

from tqdm.auto import tqdm

from shiftjax.errors import spelled

LOGGER = logging.getLogger("shiftjax")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "shiftjax: " * (record.levelno > logging.INFO)
        tqdm.write(prefix + self.format(record), file=sys.stderr)  # clear of any progress bar
        sys.stderr.flush()


# What is left out of the data must reach a notebook too, where nobody has set logging up.
LOGGER.addHandler(_Handler())
LOGGER.setLevel(LOGGER.level or logging.INFO)
LOGGER.propagate = False


def say(*remarks: str) -> None:
    for remark in remarks:
        LOGGER.info(spelled(remark))


def warn(remark: str) -> None:
    LOGGER.warning(spelled(remark))
