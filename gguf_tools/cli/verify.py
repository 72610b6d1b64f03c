"""gguf-convert verify SOURCE OUT"""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Exit, Option

from gguf_tools.cli import flags
from gguf_tools.cli.probe import RUNTIME_HELP, Device, Timeout
from gguf_tools.cli.text import counted, progress_display, show
from gguf_tools.errors import some_of
from gguf_tools.findings import Fault, Verification
from gguf_tools.options import Options, Running
from gguf_tools.parsing import parse_options
from gguf_tools.progress import Watch

SHOWN_OF_A_KIND = 8


def verify(
    source: Annotated[str, Argument(metavar="SOURCE", help="The checkpoint, or the GGUF that was repaired.")],
    out: Annotated[str, Argument(metavar="OUT", help="The GGUF file, from any converter.")],
    runtime: Annotated[
        str | None, Option("--runtime", metavar="RUNTIME", help=f"Also run the file. {RUNTIME_HELP}")
    ] = None,
    device: Device = "cpu",
    timeout: Timeout = None,
    trace: Annotated[
        str | None,
        Option(metavar="REGEX", help="After a wrong run, look for an overflow only in the tensors that match."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="BUILD", help="Judge its scales for this target; by default, its own.")
    ] = None,
    mmproj: flags.Mmproj = None,
    base: flags.Base = None,
    adapters: flags.Adapters = None,
    stream: flags.Stream = False,
    revision: flags.Revision = None,
    subfolder: flags.Subfolder = None,
    cache_dir: flags.CacheDir = None,
    as_json: flags.Json = False,
    threads: flags.Threads = None,
    chat_template: flags.ChatTemplate = None,
    architecture: flags.Architecture = None,
    tokenizer: flags.Tokenizer = None,
    pre_tokenizer: flags.PreTokenizer = None,
    drop: flags.Drop = None,
    assignments: flags.Set = None,
) -> None:
    """Compare a GGUF file with its source, value by value. Exits with 1 if it is wrong."""
    from gguf_tools.checks import verification

    options = Options(
        target=target,
        mmproj=mmproj,
        base=base,
        adapters=adapters or (),
        stream=stream,
        revision=revision,
        subfolder=subfolder,
        cache_dir=cache_dir,
        chat_template=chat_template,
        architecture=architecture,
        tokenizer=tokenizer,
        pre_tokenizer=pre_tokenizer,
        drop=drop or (),
        set=flags.parse_assignments(assignments),
    )
    with progress_display("Comparing") as progress:
        run = verification.RunOn(runtime, device, timeout, trace)
        result = verification.verify(source, out, parse_options(options), run, Running(threads), Watch(progress))
    if as_json:
        print(result.to_json())
    else:
        show(_lines(result))
    if not result.ok:
        raise Exit(1)


def _lines(result: Verification) -> Iterator[str]:
    kinds: dict[str, list[Fault]] = {}
    for fault in result.faults:
        kinds.setdefault(fault.kind, []).append(fault)
    for faults in kinds.values():
        yield from map(str, faults[:SHOWN_OF_A_KIND])
        if others := [fault.subject for fault in faults[SHOWN_OF_A_KIND:]]:
            yield f"  Likewise: {some_of(others)}."

    outcome = "matches" if result.ok else f"has {counted(len(result.faults), 'fault')} against"
    compared = f"{counted(result.tensors, 'tensor')} and {counted(result.keys, 'key')} compared"
    yield f"{result.output} {outcome} {result.source}: {compared}."
    if result.errors:
        yield f"Largest NMSE: {', '.join(f'{kind} {error:.1e}' for kind, error in sorted(result.errors.items()))}"
    if result.ok and result.target:
        yield f"It is right for the target {result.target}."
    if result.ok and result.runtime:
        yield f"It runs on {result.runtime}, which applies each of its scales once."
    if result.device:
        agreement = "" if result.device_error is None else f", NMSE {result.device_error:.1e} against the CPU's logits"
        yield f"Device: {result.device}{agreement}"
    yield from (f"Note: {note}" for note in result.notes)
