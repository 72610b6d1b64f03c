"""gguf-convert SOURCE [OUT]"""

import io
import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Argument

from gguf_tools.cli import flags
from gguf_tools.cli.summary import Notices, summary_lines, tensor_lines
from gguf_tools.cli.text import progress_display, show
from gguf_tools.errors import OptionError
from gguf_tools.options import Options, Running, parse_options
from gguf_tools.progress import Watch

SOURCE_HELP = (
    "A checkpoint's or an adapter's folder, a hub id as org/model[@revision] or its page's URL, or a GGUF file."
)


@flags.with_options
def convert(
    options: Options,
    source: Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)],
    out: Annotated[
        str | None, Argument(metavar="[OUT]", help="A file, a folder (by default this one), or - for stdout.")
    ] = None,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
    threads: flags.Threads = None,
    no_sync: flags.NoSync = False,
) -> None:
    """Convert a checkpoint. This is the default command."""
    from gguf_tools import pipeline

    if out == "-" and (as_json or sys.stdout.isatty()):
        raise OptionError("OUT: is -, but stdout is a terminal or is taken by --json. Redirect it, or give a path.")
    reading, writing, _ = parse_options(options)
    request = pipeline.Request(writing, io.FileIO(1, "w", closefd=False) if out == "-" else out)
    running, watch, notices = Running(threads, not no_sync), Watch(display=progress_display), Notices(dry_run)
    (report,) = pipeline.convert(source, reading, [request], running, watch, notices)
    with redirect_stdout(sys.stderr if out == "-" else sys.stdout):
        if as_json:
            print(report.to_json())
        else:
            show([*(tensor_lines(report) if dry_run else ()), *summary_lines(report, notices.told)])
