from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.io.options import ReadOptions
lazy from stlkit.io import find_logs
lazy from stlkit.pipeline.models import load_model
lazy from stlkit.pipeline.prediction import Predictor, choose_windowing, predict_files


@add_shared_flags(cluster=True)
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    model_path: Annotated[Path, typer.Argument(metavar="MODEL", help="A .stl file that `learn` or `save` wrote.")],
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Files, directories or globs.")],
    window: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Cut recordings into windows, for a model that has none.")
    ] = None,
    stride: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The distance between windows; by default the model's.")
    ] = None,
) -> None:
    """Print the class, the prediction set and the failed formulas of each trace, or of each window of a recording."""
    model, paths = load_model(model_path, invocation.registry), find_logs(data, **read_options.to_keywords())
    predictor = Predictor(model, invocation.registry.functions, choose_windowing(model, window, stride))
    predictions = predict_files(predictor, paths, read_options, invocation.registry, invocation.make_context())
    invocation.report_and_exit(predictions)
