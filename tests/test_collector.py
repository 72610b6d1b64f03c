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


def test_reading_a_source_starts_few_collections():
    gguf_tools.plan(MIXTRAL)  # for its imports

    def collections(work):
        before = gc.get_stats()[0]["collections"]
        work()
        return gc.get_stats()[0]["collections"] - before

    assert collections(lambda: gguf_tools.inspect(MIXTRAL)) < 5 < collections(lambda: [[] for _ in range(1000)])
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
