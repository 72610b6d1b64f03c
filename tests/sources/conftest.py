import pytest

from tests.support.command import run
from tests.support.corpus import LLAMA
from tests.support.hub import Hub
from tests.support.in_process import run_here


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path / "home")
    hub.commit = hub.add("acme/tiny", LLAMA)
    yield hub
    hub.close()


@pytest.fixture
def served(hub):
    with hub.in_this_process():
        yield hub


@pytest.fixture
def convert(hub, out, monkeypatch):
    monkeypatch.chdir(out.parent)

    def convert(source, *flags, **settings):
        arguments = source, out, "--no-sync", *flags
        if hub.xet or settings.keys() - {"HF_TOKEN", "HF_HUB_OFFLINE"}:  # which are set up once for a process
            return run(*arguments, env=hub.environment(**settings))
        with hub.in_this_process(**settings):
            return run_here(*arguments)

    return convert
