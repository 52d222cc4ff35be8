import os
import shutil
import sys
import typing

from hypothesis import HealthCheck, settings

# Seeded and quick by default; HYPOTHESIS_PROFILE=deep searches further, with fresh examples.
settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import, which any use of torch.compile causes.

sys.modules["typing.io"] = typing  # RTAMT, an oracle, needs an ANTLR runtime that imports this removed module.
