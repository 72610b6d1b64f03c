import shutil

import pytest

from tests.support.made import tower_model


@pytest.fixture
def mmproj(out):
    return out.with_name("mmproj.gguf")


@pytest.fixture
def copy_of(tmp_path):
    return lambda case: shutil.copytree(tower_model(case), tmp_path / "source" / case)
