"""Shorthands for the tests of all recording formats."""

import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError
from stlkit.language.ast import get_names
from tests.io.samples import get_samples


def read_samples(path, *signals, **options):
    return get_samples(stlkit.read_log(path, signals or None, **options))


def check_formula(formula, path, **options):
    """Return the only outcome."""
    (outcome,) = stlkit.check(formula, stlkit.read_log(path, get_names(stlkit.parse(formula)), **options)).outcomes
    return outcome


def get_verdict(formula, path, **options):
    return check_formula(formula, path, **options).verdict


def inspect_log(*arguments):
    with redirect_stdout(StringIO()) as output:
        assert main(["inspect", *arguments, "--json"]) == 0
    return json.loads(output.getvalue())


def check_truncations(formula, path, sizes, **options):
    """Return the verdicts, or "error", for copies of `path` that are cut to `sizes`. The whole file must pass."""
    assert get_verdict(formula, path, **options) == "pass"
    content, verdicts = Path(path).read_bytes(), set()
    for size in sizes:
        (cut_path := Path(f"cut_{path}")).write_bytes(content[:size])
        try:
            verdicts.add(get_verdict(formula, cut_path, **options))
        except DataError as error:
            assert cut_path.name in str(error)  # noqa: PT017
            verdicts.add("error")
    return verdicts
