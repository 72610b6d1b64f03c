"""From a source to its outputs, planned and placed. Whatever the headers show to be wrong is refused here."""

from collections.abc import Sequence
from dataclasses import replace

from gguf_tools.collector import rare_collections
from gguf_tools.errors import OptionError
from gguf_tools.options import InMemory, PathLike, Reading, Running
from gguf_tools.pipeline.cards import check_cards
from gguf_tools.pipeline.outputs import Output
from gguf_tools.pipeline.parts import share_of
from gguf_tools.pipeline.placing import Request, check_apart, place
from gguf_tools.pipeline.reading import read_source
from gguf_tools.planning import TypePolicy
from gguf_tools.progress import Watch
from gguf_tools.sources.hub.names import hub_name


@rare_collections()
def plan_outputs(
    source: PathLike | InMemory, reading: Reading, requests: Sequence[Request], running: Running, watch: Watch
) -> list[Output]:
    _check_running(source, requests, running)
    if (running.part or running.executor) and hub_name(source, reading.hub):
        reading = replace(reading, stream=True)  # a shard holds more than a part needs
    policies = [TypePolicy.read(request.writing) for request in requests]
    opened = watch.wait_for(read_source, source, reading)  # headers only: open, recognize, map
    plans = [watch.wait_for(opened.plans, policy, running.threads, Watch(cancel=watch.cancel)) for policy in policies]
    outputs = [watch.wait_for(place, opened, reading, *each) for each in zip(plans, requests, strict=True)]
    check_apart(outputs)
    check_cards(outputs)
    return share_of(outputs, running.part) if running.part else outputs


def _check_running(source: PathLike | InMemory, requests: Sequence[Request], running: Running) -> None:
    ways = {"executor": running.executor, "--part": running.part, "--resume": running.resume}
    flag = next((flag for flag, value in ways.items() if value), None)
    if flag and isinstance(source, InMemory):
        raise OptionError(f"{flag}: must find the same source again, and one in memory cannot be. Save it first.")
    if flag and any(request.is_stream for request in requests):
        raise OptionError(f"{flag}: is for files, but the output is a stream. Give a path.")
    if flag == "--part" and any(request.writing.card for request in requests):
        raise OptionError("--card: lists all files, but --part writes only some. Leave one of them out.")
