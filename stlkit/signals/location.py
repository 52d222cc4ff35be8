"""The base of relative paths. A cluster worker serves many clients, so it cannot call `os.chdir`."""

from contextvars import ContextVar
from pathlib import Path

working_directory: ContextVar[Path] = ContextVar("working_directory", default=Path())
