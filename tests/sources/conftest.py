import pytest

from tests.support.command import run
from tests.support.corpus import LLAMA
from tests.support.hub import Hub


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path / "home")
    hub.commit = hub.add("acme/tiny", LLAMA)
    yield hub
    hub.close()


@pytest.fixture
def convert(hub, out):
    def convert(source, *flags, **settings):
        return run(source, out, "--no-sync", *flags, env=hub.environment(**settings), cwd=out.parent)

    return convert
