"""The library plans with few garbage collections, and leaves the collector as it found it."""

import gc
import threading

import pytest

import gguf_tools
from gguf_tools.collector import OBJECTS_BETWEEN_COLLECTIONS, rare_collections
from tests.support.corpus import MIXTRAL


@pytest.fixture(autouse=True)
def eager_collector():
    before = gc.get_threshold()
    gc.set_threshold(50, 7, 9)
    yield
    gc.set_threshold(*before)


def test_planning_starts_few_collections(monkeypatch):
    def collections():
        before = gc.get_stats()[0]["collections"]
        gguf_tools.inspect(MIXTRAL)
        return gc.get_stats()[0]["collections"] - before

    collections()  # for its imports
    few = collections()
    with monkeypatch.context() as patch:
        patch.setattr("gguf_tools.collector.OBJECTS_BETWEEN_COLLECTIONS", 1)
        assert few < collections() / 2
    with pytest.raises(gguf_tools.SourceError):
        gguf_tools.plan(MIXTRAL.parent)
    assert gc.get_threshold() == (50, 7, 9)


def test_the_last_thread_to_leave_sets_it_back():
    inside, may_leave = threading.Event(), threading.Event()

    @rare_collections()
    def stay():
        inside.set()
        may_leave.wait(60)

    with rare_collections():
        (thread := threading.Thread(target=stay)).start()
        assert inside.wait(60)
    assert gc.get_threshold() == (OBJECTS_BETWEEN_COLLECTIONS, 7, 9)
    may_leave.set()
    thread.join()
    assert gc.get_threshold() == (50, 7, 9)


def test_the_programs_own_choice_stands():
    with rare_collections():
        gc.set_threshold(0)
    with rare_collections():
        assert gc.get_threshold()[0] == 0
    assert gc.get_threshold()[0] == 0
