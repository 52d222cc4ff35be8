"""Collects the damage that libraries report only through `logging`."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def capture_warnings(*logger_names: str) -> Iterator[list[str]]:
    """Yield the list of warnings that this thread sends to the loggers, which then do not print them."""
    messages: list[str] = []
    thread = threading.get_ident()

    def intercept_record(record: logging.LogRecord) -> bool:
        if is_captured := record.thread == thread and record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return not is_captured

    with ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            if not logger.isEnabledFor(logging.WARNING):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.WARNING)
            logger.addFilter(intercept_record)
            stack.callback(logger.removeFilter, intercept_record)
        yield messages
