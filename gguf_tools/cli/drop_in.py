"""The flags of llama.cpp's convert_hf_to_gguf.py, mapped onto the library."""

import argparse
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gguf_tools.cli.process import as_a_command
from gguf_tools.cli.summary import Notices, summary_lines
from gguf_tools.cli.text import note, progress_display, show
from gguf_tools.errors import OptionError, SourceError
from gguf_tools.options import Options, PathLike, Reading, Running
from gguf_tools.output_types import OUTTYPES
from gguf_tools.parsing import parse_options
from gguf_tools.progress import Watch

if TYPE_CHECKING:
    from gguf_tools.metadata.card import Card
    from gguf_tools.pipeline import Request
    from gguf_tools.planning import Plan

# That script's flags which we lack, and what each does.
LACKING = {
    "--bigendian": "writes for big-endian machines",
    "--mtp": "exports the layers for multi-token prediction alone",
    "--dspark": "exports a draft model alone",
    "--ple-only": "exports the per-layer embeddings alone",
    "--no-ple": "leaves out the per-layer embeddings",
    "--fuse-gate-up-exps": "fuses the experts' projections",
    "--fuse-qkv": "fuses the attention's projections",
    "--target-model-dir": "is for draft models",
}
TERNARY = ("tq1_0", "tq2_0")
BESIDE_TERNARY = {r"^(token_embd|output)\.weight$": "f16"}  # as that script leaves them
# A file that keeps such weights is named for them, whatever the type of the others.
KEPT_TYPES = {"NVFP4": "NVFP4", "F8_E4M3": "F8_E4M3", "MXFP4": "MXFP4_MOE", "MXFP4_MOE": "MXFP4_MOE"}


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    with as_a_command():
        _refuse_lacking(arguments)
        if arguments.print_supported_models:
            _print_supported_models()
            return
        if arguments.model is None:
            parser.error("the following arguments are required: model")
        run_as_that_script(arguments, *_conversion(arguments))


def run_as_that_script(arguments: argparse.Namespace, source: PathLike, reading: Reading, request: "Request") -> None:
    from gguf_tools import pipeline

    notices = Notices(arguments.dry_run, arguments.verbose)
    (report,) = pipeline.convert(source, reading, [request], Running(), Watch(display=progress_display), notices)
    if arguments.dry_run:  # scripts read the files' names from stdout
        for line in summary_lines(report):
            note(line)
    show(map(str, report.outputs) if arguments.dry_run else summary_lines(report, notices.told))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Converts a checkpoint to GGUF, with the flags of llama.cpp's script.")
    add = parser.add_argument
    add("model", nargs="?", help="the checkpoint's folder, or with --remote its hub id")
    add("--outfile", type=Path, help="a folder, by default the checkpoint's; or a file, with {ftype} for its type")
    add("--outtype", choices=OUTTYPES, metavar="TYPE", default="auto", help=", ".join(OUTTYPES))
    add("--target", help="the llama.cpp on which the file must be right, as for gguf-convert")
    add("--split-max-size", default="0", metavar="SIZE", help="split into files of at most, say, 48G")
    add("--split-max-tensors", type=int, default=0, metavar="N", help="split into files of N tensors")
    add("--model-name", metavar="NAME", help="the model's name in the file")
    add("--metadata", type=Path, metavar="FILE", help="a JSON object of general.* keys to override")
    for flags, meaning in {
        "--no-tensor-first-split": "put only metadata in the first file",
        "--dry-run": "print the files' names and write nothing",
        "--vocab-only": "write no tensors",
        "--mmproj": "write the projector, in place of the language model",
        "--remote": "read a hub's model by range requests, and never store it",
        "--fp8-as-q8": "send FP8 weights to Q8_0",
        "--no-mtp --no-nextn": "leave out the layers for multi-token prediction",
        "--print-supported-models": "list the classes that can be converted",
        "--verbose": "list every tensor",
        "--mistral-format": "read params.json and consolidated.safetensors, even beside transformers' files",
        "--sentence-transformers-dense-modules": "accepted: an embedder's dense modules are always kept",
        "--use-temp-file --no-lazy --disable-mistral-community-chat-template": "accepted, and without effect",
    }.items():
        add(*flags.split(), action="store_true", help=meaning)
    for flag in LACKING:
        add(flag, dest=flag, nargs="?", const=flag, help=argparse.SUPPRESS)
    return parser


def _refuse_lacking(arguments: argparse.Namespace) -> None:
    asked = {flag: meaning for flag, meaning in LACKING.items() if getattr(arguments, flag)}
    if asked:
        way_out = "which this converter cannot do. Use llama.cpp's convert_hf_to_gguf.py for that."
        raise OptionError(*(f"{flag}: {meaning}, {way_out}" for flag, meaning in asked.items()))


def _print_supported_models() -> None:
    """On stderr and in that script's form, for the programs that parse it."""
    from gguf_tools.architectures import all_families

    lines, families = ["Supported models:"], all_families()
    for kind, listed in {"TEXT": families, "MMPROJ": [each for each in families if each.has_projector]}.items():
        lines += f"{kind} models:", *sorted({f"  - {name}" for family in listed for name in family.classes})
    print("\n".join(lines), file=sys.stderr)


def _conversion(arguments: argparse.Namespace) -> tuple[PathLike, Reading, "Request"]:
    from gguf_tools import pipeline
    from gguf_tools.sources.checkpoint import without_url

    remote = arguments.remote
    model = without_url(arguments.model) if remote else arguments.model
    options = Options(
        outtype=arguments.outtype,
        tensor_types=BESIDE_TERNARY if arguments.outtype in TERNARY else {},
        target=arguments.target,
        fp8_as_q8=arguments.fp8_as_q8,
        mtp=not arguments.no_mtp,
        stream=remote,
        split_max_size=arguments.split_max_size,
        split_max_tensors=arguments.split_max_tensors,
        tensor_first_split=not arguments.no_tensor_first_split,
        vocab_only=arguments.vocab_only,
        only_mmproj=arguments.mmproj,
        metadata=arguments.metadata,
        model_name=arguments.model_name or (model if remote else None),
    )
    reading, writing, _ = parse_options(options)
    if not remote and not os.path.isdir(model):
        raise SourceError(f"{model}: is not a folder. Give a checkpoint's folder, or a hub id with --remote.")
    source = (model if "@" in model else f"{model}@main") if remote else Path(model)
    if arguments.mistral_format and not remote:
        source = min(Path(model).glob("consolidated*.safetensors"), default=source)
    out = arguments.outfile or Path(f"{model.replace('/', '-')}-{{ftype}}.gguf" if remote else model)
    request = pipeline.Request(replace(writing, narrows_f32=True), naming=partial(named, out))
    return source, reading, request


def named(out: Path, card: "Card", plan: "Plan") -> Path:
    from gguf_tools.pipeline.placing import conventional_name

    file_type = _file_type(plan)
    if out.is_dir():
        return out / conventional_name(card, plan, file_type)
    name = out.name.replace("{}", file_type.lower())
    for field in "ftype", "outtype":
        name = name.replace(f"{{{field}}}", file_type.lower()).replace(f"{{{field.upper()}}}", file_type)
    return out.parent / name


def _file_type(plan: "Plan") -> str:
    """What that script calls the file's type."""
    if plan.file_type in KEPT_TYPES and plan.outtype in ("auto", "bf16", "f16", "f32"):
        return KEPT_TYPES[plan.file_type]
    if plan.role != "model":
        return plan.file_type
    if plan.outtype != "auto":
        return plan.outtype.upper()
    types = {tensor.type.name for tensor in plan.tensors}
    return "F16" if "F16" in types and "BF16" not in types else "BF16"
