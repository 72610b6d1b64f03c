"""One model on a Dask cluster of processes, from the tests' mock of a hub that gives each worker a line of its own."""

import shutil
import time
from contextlib import closing

import psutil

import gguf_tools
from benchmarking.workloads import make
from tests.support.cluster import dask_client
from tests.support.hub import Hub

BYTES_PER_SECOND = 10e6  # so slow that the lines bind, and not the cores that the workers share here
CASES = {"1 worker": (1, None), "4 workers": (4, None), "4 workers, one killed halfway": (4, 0.5)}


def measure(work):
    make(folder := work / "checkpoint", "bf16", "narrow", 12)
    results = {}
    with closing(Hub(work / "home")) as hub, hub.in_this_process():
        hub.add("acme/model", folder)
        for name, (workers, killed_at) in CASES.items():
            with dask_client(hub, work, workers) as client:
                hub.bytes_per_second = None
                client.run(gguf_tools.plan, "acme/model", stream=True)  # a service's workers have done their imports
                hub.bytes_per_second = BYTES_PER_SECOND
                seconds = _convert(client, work, killed_at)
            results[name] = {"runs": 1, "median": seconds}
    shutil.rmtree(folder)
    return results


def _convert(client, work, killed_at):
    victims = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()][:1]

    def progress(done, total):
        if killed_at and victims and done > killed_at * total:
            victims.pop().kill()

    start = time.perf_counter()
    report = gguf_tools.convert("acme/model", work, split_max_size="20M", executor=client, progress=progress)
    seconds = time.perf_counter() - start
    for path in report.outputs:
        path.unlink()
    return seconds
