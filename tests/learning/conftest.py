import json

import pytest

from stlkit.cli.main import main


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run commands in an empty directory. Return their JSON, or their output with normalized white space."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, expected_status=0):
        status, output = main(command.split()), capsys.readouterr()
        assert status == expected_status, output.err
        return json.loads(output.out) if "--json" in command else " ".join((output.out + output.err).split())

    return run_command
