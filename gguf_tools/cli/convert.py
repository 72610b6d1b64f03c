"""gguf-convert SOURCE [OUT]"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gguf_tools.cli import flags
from gguf_tools.cli.progress import progress_display
from gguf_tools.cli.summary import summary_lines, tensor_lines
from gguf_tools.cli.text import note, show
from gguf_tools.options import Options

if TYPE_CHECKING:
    from gguf_tools.pipeline import Conversion


def convert(
    source: Annotated[str, Argument(metavar="SOURCE", help="The checkpoint's folder.")],
    out: Annotated[str | None, Argument(metavar="[OUT]", help="A file, or a folder; by default this one.")] = None,
    outtype: flags.Outtype = "auto",
    dequantize: flags.Dequantize = False,
    imatrix: flags.Imatrix = None,
    tensor_type: flags.TensorType = None,
    target: flags.Target = "b9222",
    no_mtp: flags.NoMtp = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and write nothing.")] = False,
    as_json: flags.Json = False,
    threads: flags.Threads = None,
    no_sync: flags.NoSync = False,
    architecture: flags.Architecture = None,
    tokenizer: flags.Tokenizer = None,
    pre_tokenizer: flags.PreTokenizer = None,
    drop: flags.Drop = None,
    assignments: flags.Set = None,
) -> None:
    """Convert a checkpoint. This is the default command."""
    from gguf_tools.pipeline import prepare

    options = Options(
        outtype=outtype,
        dequantize=dequantize,
        imatrix=imatrix,
        tensor_types=flags.parse_tensor_types(tensor_type),
        target=target,
        mtp=not no_mtp,
        architecture=architecture,
        tokenizer=tokenizer,
        pre_tokenizer=pre_tokenizer,
        drop=drop or (),
        set=flags.parse_assignments(assignments),
    )
    carry_out(prepare(source, out, options), dry_run=dry_run, as_json=as_json, threads=threads, sync=not no_sync)


def carry_out(
    conversion: "Conversion", *, dry_run: bool, as_json: bool = False, threads: int | None = None, sync: bool = True
) -> None:
    from gguf_tools.output import Watch

    if dry_run:
        report = conversion.report()
    else:
        for notice in conversion.plan.notices:
            note(f"Note: {notice}")
        with progress_display("Writing") as progress:
            report = conversion.write(threads, sync, Watch(progress))
    if as_json:
        print(report.to_json())
    elif dry_run:
        show([*tensor_lines(report), *summary_lines(report)])
    else:
        show(summary_lines(replace(report, warnings=conversion.plan.warnings)))
