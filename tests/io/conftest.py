import pytest


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Return a function that writes text or bytes to a file in the working directory and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write_file(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_file
