"""gguf-convert batch SOURCE... --out-dir DIR"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from gguf_tools.api import convert_many
from gguf_tools.batch import BatchReport, Job, JobResult
from gguf_tools.cli import flags
from gguf_tools.cli.text import counted, note, progress_display, show, table
from gguf_tools.errors import in_bytes
from gguf_tools.options import Options
from gguf_tools.parsing import parse_outputs

REPORT_NAME = "batch-report.json"
REPORT_START = rb'{\n "format": '


@flags.with_options
def batch(
    options: Options,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Folders, hub ids, or .toml manifests.")],
    out_dir: Annotated[Path | None, Option(metavar="DIR", help="Where the files go. It is made if need be.")] = None,
    workers: Annotated[int, Option("--jobs", min=1, metavar="N", help="How many to convert at once.")] = 1,
    force: Annotated[bool, Option("--force", help="Convert even what is up to date.")] = False,
    resume: Annotated[bool, Option(help="Keep interrupted work, and go on from it.")] = True,
    report: Annotated[Path | None, Option(metavar="FILE", help=f"By default DIR/{REPORT_NAME}.")] = None,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
    threads: flags.Threads = None,
    no_sync: flags.NoSync = False,
) -> None:
    """Convert many checkpoints, and skip those that are up to date."""
    from gguf_tools.output.destination import check_replaceable, make_folder
    from gguf_tools.output.partial import write_text

    jobs, out_dir = _read_jobs(sources, out_dir, options)
    report = report or (None if dry_run else out_dir / REPORT_NAME)
    if report:  # before the night's work, not after it
        make_folder(report.parent)
        check_replaceable(report, REPORT_START, "report", "--report")
    note(f"Planning {counted(len(jobs), 'job')}.")
    with progress_display("Converting") as progress:
        outcome = convert_many(
            jobs,
            workers=workers,
            threads=threads,
            sync=not no_sync,
            resume=resume,
            force=force,
            dry_run=dry_run,
            progress=progress,
            finished=_announce,
        )
    if as_json:
        print(outcome.to_json())
    else:
        show(_lines(outcome))
    if report:
        write_text(report, f"{outcome.to_json()}\n")
        note(f"The report is in {report}.")
    raise Exit(0 if outcome.ok else 1)


def _read_jobs(sources: list[str], out_dir: Path | None, options: Options) -> tuple[list[Job], Path]:
    """Also returns the folder of the first."""
    from gguf_tools.batch.manifest import read_manifest

    parse_outputs(options)
    jobs, folders = [], []
    for source in sources:
        if source.endswith(".toml") and not os.path.isdir(source):
            folder, listed = read_manifest(Path(source), out_dir, options)
        elif out_dir is None:
            raise BadParameter("is needed, unless every SOURCE is a manifest.", param_hint="--out-dir")
        else:
            folder, listed = out_dir, [Job(source, os.path.join(out_dir, ""), options)]
        jobs += listed
        folders.append(folder)
    return jobs, folders[0]


def _announce(result: JobResult) -> None:
    note(f"{result.status.capitalize()}: {result.job.source}" + (f" ({result.job.place})" if result.job.place else ""))
    for line in result.error.args if result.error else ():
        note(f"  {line}")


def _lines(outcome: BatchReport) -> Iterator[str]:
    rows = [("status", "source", "size", "time", "output or cause")]
    for result in outcome.results:
        report = result.report
        reports = (report, *report.others) if report else ()
        about = result.error.args[0] if result.error else ", ".join(str(each.output) for each in reports)
        rows.append(
            (
                result.status,
                str(result.job.source),
                in_bytes(sum(each.size for each in reports)) if report else "",
                f"{result.seconds:.1f} s",
                about,
            )
        )
    yield from table(rows)
    warnings = (warning for result in outcome.results if result.report for warning in result.report.warnings)
    yield from (f"Note: {warning}" for warning in dict.fromkeys(warnings))
    yield ", ".join(f"{count:,} {status}" for status, count in outcome.counts.items() if count)
