"""gguf-convert SOURCE [OUT]"""

import io
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from gguf_tools.cli import flags
from gguf_tools.cli.progress import progress_display
from gguf_tools.cli.summary import summary_lines, tensor_lines
from gguf_tools.cli.text import note, show
from gguf_tools.errors import OptionError
from gguf_tools.options import Options

if TYPE_CHECKING:
    from gguf_tools.pipeline import Conversion

SOURCE_HELP = "A checkpoint's folder, a hub id as org/model[@revision] or its page's URL, or a GGUF file."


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
    from gguf_tools.pipeline import prepare

    if out == "-" and (as_json or sys.stdout.isatty()):
        raise OptionError("OUT: is -, but stdout is a terminal or is taken by --json. Redirect it, or give a path.")
    conversion = prepare(source, io.FileIO(1, "w", closefd=False) if out == "-" else out, options)
    with redirect_stdout(sys.stderr if out == "-" else sys.stdout):
        carry_out(conversion, dry_run=dry_run, as_json=as_json, threads=threads, sync=not no_sync)


def carry_out(
    conversion: "Conversion", *, dry_run: bool, as_json: bool = False, threads: int | None = None, sync: bool = True
) -> None:
    from gguf_tools.progress import Watch

    if dry_run:
        report = conversion.report()
    else:
        for notice in conversion.plan.notices:
            note(f"Note: {notice}")
        if conversion.downloads:
            is_cached = all(shard.cached for shard in conversion.downloads)
            with progress_display("Checking" if is_cached else "Downloading") as progress:
                conversion.fetch(Watch(progress))
        with progress_display("Writing") as progress:
            report = conversion.write(threads, sync, Watch(progress))
    if as_json:
        print(report.to_json())
    elif dry_run:
        show([*tensor_lines(report), *summary_lines(report)])
    else:
        show(summary_lines(replace(report, warnings=conversion.plan.warnings)))
