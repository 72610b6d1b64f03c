import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.runtimes import RUNTIMES

# The tests already run in parallel.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture(params=[name for name in ("0.3.38", "b9222") if name in RUNTIMES])
def runtime(request):
    """Each build that the default target promises to be right on."""
    return RUNTIMES[request.param]
