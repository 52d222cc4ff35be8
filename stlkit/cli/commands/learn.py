from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.errors import DataError, SpecError
from stlkit.files import require_writable
from stlkit.io.options import ReadOptions
lazy from stlkit.io import FileDataset
lazy from stlkit.io.windows import group_traces, load_windows, select_signals
lazy from stlkit.pipeline.splits import split_for_learning
lazy from stlkit.pipeline.summaries import summarize_split
lazy from stlkit.pipeline.tightening import find_tightening_objection
lazy from stlkit.results import Note, Report
lazy from stlkit.signals import Traces
lazy from stlkit.signals.windowing import Windowing


@add_shared_flags(cluster=True)
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Traces or recordings: a file, a directory or a glob.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the model as this .stl file.")
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Cut recordings into windows, such as 30s or 100steps.")
    ] = None,
    stride: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The distance between windows; by default their length.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Make the guarantee hold for a new value, such as a subject.")
    ] = None,
    code: Annotated[
        Literal["one_vs_rest", "long"],
        typer.Option(help="One formula per class, or many single predicates, for accuracy."),
    ] = "one_vs_rest",
    length: Annotated[int | None, typer.Option(metavar="N", help="Learn a long code of up to N predicates.")] = None,
    max_predicates: Annotated[
        int, typer.Option(metavar="N", help="The maximum number of comparisons per formula.")
    ] = 6,
    derived: Annotated[
        bool, typer.Option(help="Let predicates read longer changes, and sums and differences of signals.")
    ] = True,
    signal: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Use this signal only. Repeatable.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Do not use this column. Repeatable.")
    ] = None,
    tighten: Annotated[
        bool, typer.Option(help="Move thresholds close to their classes, if that costs no accuracy.")
    ] = True,
    sets: Annotated[bool, typer.Option(help="Hold out traces to calibrate prediction sets.")] = True,
    alpha: Annotated[
        float, typer.Option(help="The maximum probability of a set without the true class, or of a false alarm.")
    ] = 0.1,
    test: Annotated[str | None, typer.Option(metavar="DATA", help="Test on these traces, not on a holdout.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same model.")] = 0,
) -> None:
    """Learn formulas that separate classes or describe normal runs, with a guarantee if there is enough data."""
    if output:
        if output.suffix.lower() != ".stl":
            raise SpecError(f"A model is a .stl file, and {output} is not.", f"Try `-o {output.stem}.stl`.")
        require_writable(output)
    if not 0 < alpha < 1:
        raise SpecError(f"--alpha is a probability between 0 and 1, not {alpha:g}.", "For 90% coverage, pass 0.1.")
    if stride and not window:
        raise SpecError("--stride needs --window.")
    create_component, runner = invocation.registry.create_component, invocation.make_runner()
    options = {"code": code, "length": length, "max_predicates": max_predicates, "derived": derived, "seed": seed}
    learner, windowing = create_component("codeword", **options), Windowing.parse(window, stride) if window else None
    traces = _read_data(FileDataset(data, read_options), windowing, group, signal or (), ignore or ())
    parts, notes = split_for_learning(traces, alpha if sets else None, test is None, seed)
    if test is not None:
        parts["test"] = _read_data(FileDataset(test, read_options), windowing, group, (), ())
    runner.add_result(
        "split", summarize_split(parts, seed, [*(Note(text, "warning") for text in traces.notes), *notes])
    )
    model = runner.run_learn("formulas", learner, parts["train"])
    is_final = len(model.classes) > 1 or "cal" not in parts
    if tighten and len(model.classes) > 1:
        if objection := find_tightening_objection(learner, parts["train"], invocation.registry, seed):
            runner.add_result("tightened", Report([objection]))
        else:
            model = runner.run_learn("tightened", create_component("tighten", model, seed=seed), parts["train"])
            is_final = False
    if not is_final:  # A later table would nearly duplicate this one.
        report = runner.results["formulas"]
        runner.results["formulas"] = Report([block for block in report.get_blocks() if isinstance(block, Note)])
    if "cal" in parts:
        model = runner.run_score("sets", create_component("conformal", model, alpha=alpha), parts["cal"])
    if output:
        runner.run_save("model", model, output)
    if "test" in parts:
        runner.run_evaluate("test", model, parts["test"])
    invocation.report_and_exit(runner.results)


def _read_data(
    data: FileDataset, windowing: Windowing | None, group: str | None, signals: Sequence[str], ignored: Sequence[str]
) -> Traces:
    if windowing:
        return load_windows(data, windowing, None, group, signals, ignored)
    traces = group_traces(data.traces(), group, data) if group else data.traces()
    if len(traces) == 1:
        raise DataError(f"{data.pattern} is one trace.", "To cut a recording into windows, pass --window, such as 30s.")
    return select_signals(traces, signals, ignored)
