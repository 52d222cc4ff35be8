"""Contains the failures of a format's library."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

from stlkit.errors import DataError, StlkitError


@contextmanager
def isolate_format(log_name: str, description: str) -> Iterator[None]:
    """Convert whatever a format's library raises to a `DataError` of one log, and keep its prints out of the report."""
    is_main_thread = threading.current_thread() is threading.main_thread()  # `sys.stdout` is shared by all threads.
    try:
        with redirect_stdout(sys.stderr) if is_main_thread else nullcontext():
            yield
    except StlkitError, MemoryError:
        raise
    except Exception as error:
        message = f"Cannot read {log_name} as {description}: {type(error).__name__}: {error}"
        raise DataError(message, "The file may be truncated, damaged or of another format.") from error
