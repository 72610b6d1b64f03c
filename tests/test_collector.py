"""The library plans with few garbage collections, and leaves the collector as it found it."""

import gc
import threading

import pytest

import gguf_tools
from gguf_tools.collector import OBJECTS_BETWEEN_COLLECTIONS, no_collections, rare_collections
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


@pytest.mark.parametrize("is_enabled", [True, False])
def test_compiling_collects_nothing_and_leaves_the_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        before = gc.get_stats()
        with no_collections():
            made = [[] for _ in range(2 * OBJECTS_BETWEEN_COLLECTIONS)]
        assert (gc.get_stats(), gc.isenabled(), gc.get_freeze_count()) == (before, is_enabled, 0)
        assert any(each is made for each in gc.get_objects(2))
    finally:
        gc.enable()


def test_what_a_program_has_frozen_stays_so():
    gc.freeze()
    try:
        with no_collections():
            made = [[]]
        assert gc.get_freeze_count()
        assert any(each is made for each in gc.get_objects())
    finally:
        gc.unfreeze()
