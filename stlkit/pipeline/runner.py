"""The implementation of each step, shared by specs and by the commands that abbreviate short specs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from stlkit.errors import SpecError
from stlkit.files import write_atomically
from stlkit.language import Spec, quote_name
from stlkit.pipeline.context import ParallelContext, ProgressListener
from stlkit.pipeline.lineage import Lineage
from stlkit.pipeline.models import serialize_model
from stlkit.pipeline.splits import split_traces
from stlkit.pipeline.summaries import summarize_data, summarize_fit, summarize_split
from stlkit.plugin import Calibrator, Data, GraphBuilder, Learner, Model, Registry, Rules, Savable, SetModel, Source
from stlkit.plugin.contracts import validate_blocks, validate_model
from stlkit.results import Note, Report, Result
from stlkit.signals import Traces
lazy from stlkit.checking import LogSource, Suite, check_sources, make_file_sources
lazy from stlkit.io import FileDataset
lazy from stlkit.pipeline.falsification import run_input_search
lazy from stlkit.pipeline.input_search import InputSearch
lazy from stlkit.results.evaluation import evaluate_model
lazy from stlkit.results.falsification import FalsificationResult


class Runner:
    """Each `run_*` method executes one step, stores its result in `results` under `name`, and returns its value."""

    def __init__(
        self, registry: Registry, cluster: str | None = None, progress: ProgressListener | None = None
    ) -> None:
        self.registry, self.cluster, self.progress = registry, cluster, progress or ProgressListener()
        self.results: dict[str, Result] = {}
        self.lineage = Lineage()

    @contextmanager
    def enter_step(self, label: str, component: object) -> Iterator[ParallelContext]:
        """Yield a context for `component`, show `label` as progress, and attribute errors to its plugin."""
        context = ParallelContext(self.cluster, self.progress)
        context.functions = self.registry.functions
        with self.progress.step(label), self.registry.attribute_errors(type(component)):
            yield context
        if context.blocks:
            validate_blocks(context.blocks, self.registry.describe_class(type(component)))

    def add_result(self, name: str, result: Result) -> None:
        keys = chain([name], (f"{name} ({number})" for number in count(2)))
        self.results[next(key for key in keys if key not in self.results)] = result

    def run_data(self, name: str, source: Source) -> Data:
        with self.enter_step(f"data {name}", source):
            if isinstance(data := source.load(), FileDataset):
                data = FileDataset(data.pattern, data.options.with_formats(self.registry.load_formats))
            self.registry.validate_return(source, data, Data)
            self.add_result(name, summarize_data(data, source))
        return data

    def run_split(self, name: str, traces: Traces, shares: Mapping[str, float], seed: int = 0) -> dict[str, Traces]:
        parts = split_traces(traces, shares, seed)
        self.add_result(name, summarize_split(parts, seed))
        return parts

    def run_learn(self, name: str, learner: Learner, traces: Traces) -> Any:
        traces = replace(traces, functions=self.registry.functions)
        with self.enter_step(f"learn {name}", learner) as context:
            value = learner.learn(traces, context)
            self.registry.validate_return(learner, value, Model, Rules)
            validate_model(value, traces, self.registry.describe_class(type(learner)))
            self.lineage.record_fit(value, learner, traces)
            self.add_result(name, summarize_fit(value, learner, traces, context.blocks, "learned"))
        return value

    def run_score(self, name: str, calibrator: Calibrator, traces: Traces) -> SetModel:
        self.lineage.reject_reused_traces(calibrator, traces)
        traces = replace(traces, functions=self.registry.functions)
        with self.enter_step(f"score {name}", calibrator) as context:
            model = calibrator.calibrate(traces, context)
            self.registry.validate_return(calibrator, model, SetModel)
            validate_model(model, traces, self.registry.describe_class(type(calibrator)))
            self.lineage.record_fingerprints(model, self.lineage.get_fingerprints(calibrator))
            self.add_result(name, summarize_fit(model, calibrator, traces, context.blocks, "calibrated"))
        return model

    def run_graph(self, name: str, builder: GraphBuilder, traces: Traces) -> Result:
        with self.enter_step(f"graph {name}", builder) as context:
            result = builder.build(traces, context)
            self.registry.validate_return(builder, result, Result)
            validate_blocks(result.get_blocks(), self.registry.describe_class(type(builder)))
        self.lineage.record_fit(result, builder, traces)
        self.add_result(name, Report(context.blocks, value=result) if context.blocks else result)
        return result

    def run_evaluate(self, name: str, model: Model, traces: Traces) -> None:
        traces = replace(traces, functions=self.registry.functions)
        with self.enter_step(name, model):
            self.add_result(name, evaluate_model(model, traces, bool(self.lineage.find_reused_traces(model, traces))))

    def run_check(self, name: str, spec: Spec, data_name: str, data: Data) -> None:
        with self.enter_step(name, data) as context:
            suite = Suite(spec, self.registry.functions)
            if isinstance(data, FileDataset):
                sources = make_file_sources(data.paths, data.options)
            else:
                sources = [LogSource(data_name, data.logs)]
            self.add_result(name, check_sources(suite, sources, context.map))

    def run_falsify(self, name: str, spec: Spec, search: InputSearch) -> FalsificationResult:
        with self.enter_step(f"falsify {name}".strip(), search) as context:
            self.add_result(name, result := run_input_search(spec, search, self.registry, context))
        return result

    def run_save(self, name: str, value: object, path: str | Path, columns: Mapping[str, str] | None = None) -> None:
        """Write `value` as a `.stl` file, or the report of step `name` if a reporter has the extension of `path`."""
        if reporter := self.registry.find_reporter(Path(path)):
            result = value if isinstance(value, Result) else self.results[name]
            text = self.registry.render_report(self.registry.create_component(reporter), {"": result})
        elif isinstance(value, Savable):
            lines = [f"signal {quote_name(key)} = {quote_name(column)}\n" for key, column in (columns or {}).items()]
            with self.registry.attribute_errors(type(value)):
                text = value.to_spec() + "".join(lines)
        elif isinstance(value, Model | Rules):
            text = serialize_model(value, name, self.registry, columns, self.lineage.get_fingerprints(value))
        else:
            raise make_unsavable_error(name)
        write_atomically(path, text)
        self.add_result(f"save {name}", Report([Note(f"Saved to {path}.")], {"path": str(path)}, Path(path)))


def make_unsavable_error(name: str) -> SpecError:
    return SpecError(f"`{name}` cannot be saved as a `.stl` file.", "Save its report instead, as .html, .json or .csv.")
