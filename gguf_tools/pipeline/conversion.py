"""The whole conversion. The command, the drop-in script, batches and the library all call `convert`."""

from collections.abc import Callable, Sequence

from gguf_tools.options import InMemory, PathLike, Reading, Running
from gguf_tools.pipeline.cards import write_cards
from gguf_tools.pipeline.outputs import Output
from gguf_tools.pipeline.placing import Request
from gguf_tools.pipeline.preparation import plan_outputs
from gguf_tools.pipeline.writing import write_here
from gguf_tools.progress import Watch
from gguf_tools.report import Report


def convert(
    source: PathLike | InMemory,
    reading: Reading,
    requests: Sequence[Request],
    running: Running,
    watch: Watch,
    proceed: Callable[[Sequence[Output]], bool] = lambda _: True,
) -> list[Report]:
    """From one source to an output for each request. `proceed` sees them all planned, and may leave it at that."""
    outputs = plan_outputs(source, reading, requests, running, watch)
    if not proceed(outputs):
        return [output.report() for output in outputs]
    if running.executor:
        from gguf_tools.pipeline.cluster import write_elsewhere

        reports = write_elsewhere(source, requests, outputs, running, watch)
    else:
        reports = write_here(outputs, running, watch)
    write_cards(outputs, reports, running, watch)
    return reports
