"""gguf-convert SOURCE [OUT]"""

import io
import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Argument, Option

from gguf_tools.cli import flags
from gguf_tools.cli.summary import Notices, summary_lines, tensor_lines
from gguf_tools.cli.text import progress_display, show
from gguf_tools.errors import OptionError
from gguf_tools.options import Options, Running
from gguf_tools.parsing import parse_outputs, parse_part
from gguf_tools.progress import Watch
from gguf_tools.report import as_one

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
    resume: Annotated[bool, Option("--resume", help="Keep the work if interrupted, and go on from kept work.")] = False,
    part: Annotated[str | None, Option(metavar="I/N", help="Write only this share of a split's files.")] = None,
) -> None:
    """Convert a checkpoint. This is the default command."""
    from gguf_tools import pipeline

    if out == "-" and (as_json or sys.stdout.isatty()):
        raise OptionError("OUT: is -, but stdout is a terminal or is taken by --json. Redirect it, or give a path.")
    choices, running = parse_outputs(options), Running(threads, not no_sync, resume, parse_part(part))
    requests = pipeline.requests_for(choices, io.FileIO(1, "w", closefd=False) if out == "-" else out)
    notices = Notices(dry_run)
    watch = Watch(display=progress_display, tell=notices.tell)
    report = as_one(pipeline.convert(source, choices[0].reading, requests, running, watch, notices))
    with redirect_stdout(sys.stderr if out == "-" else sys.stdout):
        if as_json:
            print(report.to_json())
        else:
            show([*(tensor_lines(report) if dry_run else ()), *summary_lines(report, notices.told)])
