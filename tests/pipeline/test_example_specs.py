import shutil
from pathlib import Path

import pytest

from stlkit.cli.main import main
from stlkit.language import load_spec

SPEC_DIRECTORY = Path(__file__).parents[2] / "specs"


@pytest.mark.parametrize(
    "name", sorted(str(path.relative_to(SPEC_DIRECTORY)) for path in SPEC_DIRECTORY.rglob("*.stl"))
)
def test_example_spec_runs(name, tmp_path, capsys):
    path = Path(shutil.copytree(SPEC_DIRECTORY, tmp_path / "specs"), name)
    status = main(["run" if load_spec(path).steps else "analyze", str(path)])
    output = capsys.readouterr()
    assert status == (name == "chasing_cars.stl"), output.err or output.out
    assert output.out
