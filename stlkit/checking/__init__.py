"""Checks requirements on logs, and explains the verdicts."""

from stlkit.checking.batch import check_sources
from stlkit.checking.controls import CheckControls
from stlkit.checking.log_sources import LogSource, make_file_sources
from stlkit.checking.suite import Suite, make_spec

__all__ = ["CheckControls", "LogSource", "Suite", "check_sources", "make_file_sources", "make_spec"]
