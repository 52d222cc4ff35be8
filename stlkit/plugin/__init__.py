"""The plugin API: all that a plugin may import from stlkit.

Names that need the engine, the readers or a single kind of result are imported on first use. Import them lazily in a
plugin too (`lazy from stlkit.plugin import initial_robustness`), since every run of a spec loads every plugin.
"""

from stlkit.errors import DataError, PluginError, SpecError, StlkitError, suggest_name
from stlkit.falsification.protocols import Search, SearchProblem, Strategy, System, Trial
from stlkit.language import ast, evaluate_constant, parse, precedes, timing
from stlkit.language.ast import Formula
from stlkit.language.ast import Number as Duration
from stlkit.language.constants import convert_duration
from stlkit.language.horizons import compute_required_length
from stlkit.language.operators import get_operator
from stlkit.plugin.components import component
from stlkit.plugin.context import PlainContext
from stlkit.plugin.hooks import hookimpl
from stlkit.plugin.kinds import Formulas
from stlkit.plugin.protocols import (
    Calibrator,
    Context,
    Data,
    Function,
    GraphBuilder,
    Learner,
    PairScorer,
    Reporter,
    Rules,
    Savable,
    Source,
)
from stlkit.plugin.registry import Registry
from stlkit.results import Code, Figure, Graph, Heading, Line, Note, Plot, Report, Result, Table, Threshold, Timeline
from stlkit.results.blocks import Cell, Tone
from stlkit.results.formatting import format_count, format_list
from stlkit.results.labels import get_class_indices, get_labels, label_as_normal, list_classes
from stlkit.results.model_protocols import (
    CoverageModel,
    MeasurableModel,
    Model,
    PlottableModel,
    SetModel,
    drop_short_traces,
    get_base_model,
    get_windowing,
)
from stlkit.signals import Clock, Floats, Frame, Log, Series, Traces
from stlkit.signals.arrays import compute_sampling_period
from stlkit.signals.containers import compute_offsets
from stlkit.signals.windowing import MAX_LENGTH_RATIO, Windowing
lazy from stlkit.checking.explanation.templates import as_predicate
lazy from stlkit.checking.quantile import compute_conformal_quantile, compute_min_score_count, to_exact_fraction
lazy from stlkit.checking.rates import measure_rate
lazy from stlkit.engine import Functions, compute_bound, initial_robustness, resolve_duration, trace_robustness
lazy from stlkit.engine.native.jit import make_kernel_decorator
lazy from stlkit.io import FileDataset, LogFile, LogFormat
lazy from stlkit.io.formats.base import DetectableFormat
lazy from stlkit.io.options import ReadOptions, format_option
lazy from stlkit.io.recordings.base import Channel, Recording, Samples
lazy from stlkit.io.span import EDGE_SAMPLE_COUNT
lazy from stlkit.io.table.names import is_short_time_name, is_time_name, may_be_time_name
lazy from stlkit.io.time_arrays import TimeAxis, decode_time_arrays
lazy from stlkit.io.windows import load_windows
lazy from stlkit.results.diagram import CausalEdge, Diagram
lazy from stlkit.results.evaluation import describe_sample, format_groups
lazy from stlkit.signals.groups import hold_out_validation

__all__ = [
    "Calibrator",
    "CausalEdge",
    "Cell",
    "Clock",
    "Code",
    "Context",
    "CoverageModel",
    "Data",
    "DataError",
    "Diagram",
    "Duration",
    "Figure",
    "FileDataset",
    "Floats",
    "Formula",
    "Formulas",
    "Frame",
    "Function",
    "Functions",
    "Graph",
    "GraphBuilder",
    "Heading",
    "Learner",
    "Line",
    "Log",
    "LogFile",
    "LogFormat",
    "MeasurableModel",
    "Model",
    "Note",
    "PairScorer",
    "PlainContext",
    "Plot",
    "PlottableModel",
    "PluginError",
    "ReadOptions",
    "Registry",
    "Report",
    "Reporter",
    "Result",
    "Rules",
    "Savable",
    "Search",
    "SearchProblem",
    "Series",
    "SetModel",
    "Source",
    "SpecError",
    "StlkitError",
    "Strategy",
    "System",
    "Table",
    "Threshold",
    "Timeline",
    "Tone",
    "Traces",
    "Trial",
    "as_predicate",
    "ast",
    "component",
    "compute_bound",
    "compute_conformal_quantile",
    "compute_min_score_count",
    "compute_offsets",
    "compute_required_length",
    "compute_sampling_period",
    "convert_duration",
    "evaluate_constant",
    "format_count",
    "format_list",
    "get_class_indices",
    "get_labels",
    "get_operator",
    "hookimpl",
    "initial_robustness",
    "list_classes",
    "make_kernel_decorator", "measure_rate",
    "parse",
    "precedes",
    "resolve_duration",
    "suggest_name",
    "timing",
    "to_exact_fraction",
    "trace_robustness",
]  # fmt: skip
__all__ += [
    "EDGE_SAMPLE_COUNT", "Channel", "DetectableFormat", "Recording", "Samples", "TimeAxis", "decode_time_arrays",
    "format_option", "is_short_time_name", "is_time_name", "may_be_time_name",
]  # fmt: skip
__all__ += [
    "MAX_LENGTH_RATIO", "Windowing", "describe_sample", "drop_short_traces", "format_groups", "get_base_model",
    "get_windowing", "hold_out_validation", "label_as_normal", "load_windows",
]  # fmt: skip
