"""The whole conversion. The command, the drop-in script, batches and the library all call `convert`."""

from collections.abc import Callable, Sequence

from gguf_tools.options import InMemory, PathLike, Reading, Running
from gguf_tools.output import usable_cores
from gguf_tools.pipeline.outputs import Output, Request, check_apart, place
from gguf_tools.pipeline.reading import read_source
from gguf_tools.planning import TypePolicy
from gguf_tools.progress import Watch
from gguf_tools.report import Report
from gguf_tools.sources.hub.fetching import download

STREAMING_THREADS = 8  # they mostly wait for the network


def convert(
    source: PathLike | InMemory,
    reading: Reading,
    requests: Sequence[Request],
    running: Running,
    watch: Watch,
    proceed: Callable[[Sequence[Output]], bool] = lambda _: True,
) -> list[Report]:
    """From one source to an output for each request. `proceed` sees them all planned, and may leave it at that."""
    policies = [TypePolicy.read(request.writing) for request in requests]
    opened = watch.wait_for(read_source, source, reading)  # headers only: open, recognize, map
    plans = [watch.wait_for(opened.plans, policy, running.threads, Watch(cancel=watch.cancel)) for policy in policies]
    outputs = [watch.wait_for(place, opened, reading, *each) for each in zip(plans, requests, strict=True)]
    check_apart(outputs)
    if not proceed(outputs):
        return [output.report() for output in outputs]

    for output in outputs:
        output.make_room()  # a full disk is better heard of before hours of downloading
    downloads = opened.downloads()
    done = sum(shard.size for shard in downloads)
    total = done + sum(output.size for output in outputs)
    if downloads:
        with watch.stage("Checking" if all(shard.cached for shard in downloads) else "Downloading", 0, total) as stage:
            download(downloads, stage)

    threads = running.threads or (STREAMING_THREADS if opened.remote_shards() else usable_cores())
    outputs = [output.widened(threads, watch) for output in outputs]
    total, reports = done + sum(output.size for output in outputs), []
    for output in outputs:
        with watch.stage("Writing", done, total) as stage:
            reports.append(output.write(threads, running.sync, stage))
        done += output.size
    return reports
