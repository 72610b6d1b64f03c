import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.corpus import SMOL, download, writable_copy
from tests.support.files import as_nvfp4, edit_tensors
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


@pytest.fixture(scope="session")
def smol_in_nvfp4(tmp_path_factory):
    folder = writable_copy(download(SMOL), tmp_path_factory.mktemp("smol"))
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            tensors |= as_nvfp4(name, tensors[name])
    return folder
