import os
import subprocess
import sys

import pytest

KERNEL = """
from dependency import OFFSET, scale
from stlkit.engine.native.jit import kernel

@kernel
def compute(value):
    return scale(value) + OFFSET

print(compute(10), sum(compute.stats.cache_hits.values()))
"""
DEPENDENCY = """
from constants import OFFSET
from stlkit.engine.native.jit import helper

@helper
def scale(value):
    return 2 * value
"""


def run_kernel(directory):
    """Return the kernel's result in a new process, and whether it came from the cache."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": str(directory / "cache")}
    output = subprocess.check_output([sys.executable, "program.py"], cwd=directory, env=environment, text=True)
    return tuple(map(int, output.split()))


@pytest.fixture
def warm_directory(tmp_path):
    for name, source in {"program": KERNEL, "dependency": DEPENDENCY, "constants": "OFFSET = 1"}.items():
        (tmp_path / f"{name}.py").write_text(source)
    assert run_kernel(tmp_path) == (21, False)
    return tmp_path


def test_changed_dependency_invalidates_warm_cache(warm_directory):
    assert run_kernel(warm_directory) == (21, True)
    (warm_directory / "constants.py").write_text("OFFSET = 5")
    assert run_kernel(warm_directory) == (25, False)
    (warm_directory / "dependency.py").write_text(DEPENDENCY.replace("2 *", "3 *"))
    assert run_kernel(warm_directory) == (35, False)


def test_damaged_cache_file_is_rebuilt(warm_directory):
    (path,) = (warm_directory / "cache").rglob("*.compute.*")
    content = path.read_bytes()
    for damaged in (content[: len(content) // 2], content[:900] + bytes([content[900] ^ 1]) + content[901:]):
        path.write_bytes(damaged)
        assert run_kernel(warm_directory) == (21, False)
    assert run_kernel(warm_directory) == (21, True)
