"""The flags that several commands share."""

import json
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, cast

from typer import BadParameter, Option

from gguf_tools.options import Options
from gguf_tools.output_types import OUTTYPES, SIMPLE_TYPES
from gguf_tools.targets.releases import DEFAULT_TARGET, NEWEST, PORTABLE_TARGET

Outtype = Annotated[
    str,
    Option(
        metavar="TYPE",
        autocompletion=lambda: list(OUTTYPES),
        help=f"The type, or mix of types: {', '.join(OUTTYPES)}. 4-bit weights keep their codes where they can. "
        "Several, with commas between, are written to the folder OUT from one read.",
    ),
]
Size = Annotated[
    str,
    Option("--size", metavar="SIZE", show_default=False, help="Choose the types that err least within, say, 11.5G."),
]
Bits = Annotated[float, Option(metavar="N", show_default=False, help="The same, within so many bits a weight.")]
Runtime = Annotated[
    str | None,
    Option("--runtime", metavar="RUNTIME", help="For IQ1, IQ2, IQ3 and TQ types: the folder of a llama.cpp."),
]
Card = Annotated[bool, Option("--card", help="Write README.md and SHA256SUMS beside the files, for the hub.")]
Revision = Annotated[str | None, Option(metavar="NAME", help="The source's branch, tag or commit on the hub.")]
Subfolder = Annotated[str | None, Option(metavar="PATH", help="Where in its repository the model lies.")]
CacheDir = Annotated[Path | None, Option(metavar="DIR", help="Where downloads go. By default, the hub's own cache.")]
Dequantize = Annotated[bool, Option("--dequantize", help="Send every quantized weight to --outtype, NVFP4 too.")]
Imatrix = Annotated[Path | None, Option(metavar="FILE", help="Weigh rounding errors by llama.cpp's importance matrix.")]
TensorType = Annotated[
    list[str] | None, Option(metavar="REGEX=TYPE", help="The type of the tensors that match. Repeatable.")
]
NoMtp = Annotated[bool, Option("--no-mtp", help="Leave out the layers for multi-token prediction.")]
Target = Annotated[
    str | None,
    Option(
        metavar="BUILD",
        autocompletion=lambda: [DEFAULT_TARGET, NEWEST, PORTABLE_TARGET],
        help="The llama.cpp on which the file must be right: bNNNN and later, bNNNN-only, latest, "
        f"portable (any, Macs too), or a profile from `probe`. By default, {DEFAULT_TARGET}.",
    ),
]
Architecture = Annotated[str | None, Option(metavar="NAME", help="Read a renamed model as this architecture.")]
Tokenizer = Annotated[str | None, Option(metavar="DIR", help="Take the tokenizer from another folder, or hub id.")]
PreTokenizer = Annotated[str | None, Option(metavar="NAME", help="Use this splitting rule of llama.cpp's.")]
Drop = Annotated[
    list[str] | None, Option(metavar="REGEX", help="Leave out the surplus tensors that match. Repeatable.")
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of config.json. Repeatable.")
]
Stream = Annotated[bool, Option("--stream", help="Read a hub's model by range requests, and never store it.")]
SplitMaxSize = Annotated[str, Option(metavar="SIZE", show_default=False, help="Split into files of at most, say, 48G.")]
SplitMaxTensors = Annotated[int, Option(min=0, metavar="N", show_default=False, help="Split into files of N tensors.")]
NoTensorFirstSplit = Annotated[bool, Option("--no-tensor-first-split", help="Put only metadata in the first file.")]
Fp8AsQ8 = Annotated[bool, Option("--fp8-as-q8", help="Send FP8 weights to Q8_0, whatever --outtype is.")]
VocabOnly = Annotated[bool, Option("--vocab-only", help="Write the tokenizer and the metadata, but no tensors.")]
MetadataFile = Annotated[Path | None, Option(metavar="FILE", help="A JSON object of general.* keys to override.")]
ModelName = Annotated[str | None, Option(metavar="NAME", help="The model's name in the file.")]
ChatTemplate = Annotated[Path | None, Option(metavar="FILE", help="A Jinja file to replace the chat templates.")]
Mmproj = Annotated[
    str | None, Option(metavar="FILE", help="The projector, for the towers that see and hear: a file, or a folder.")
]
OnlyMmproj = Annotated[bool, Option("--only-mmproj", help="Write just the projector, to OUT.")]
MmprojType = Annotated[
    str,
    Option(
        metavar="TYPE",
        autocompletion=lambda: list(SIMPLE_TYPES),
        help=f"The projector's type: {', '.join(SIMPLE_TYPES)}. auto is F16, unless the values need more.",
    ),
]
Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="BASE",
        help="An adapter's base: a folder, a hub id or a GGUF file. By default, the one that it names.",
    ),
]
Merge = Annotated[bool, Option("--merge", help="Write the whole fine-tuned model, and not an adapter's file.")]
Adapters = Annotated[
    list[str] | None,
    Option("--adapter", metavar="PATH[:WEIGHT]", help="Merge this adapter into the source. Repeatable."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and write nothing.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="By default, the cores that this process may use.")]
NoSync = Annotated[bool, Option("--no-sync", help="Do not wait until the file is on the disk.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else, on stdout.")]


def read_options(
    outtype: Outtype = "auto",
    size: Size = "0",
    bits: Bits = 0,
    runtime: Runtime = None,
    card: Card = False,
    dequantize: Dequantize = False,
    fp8_as_q8: Fp8AsQ8 = False,
    imatrix: Imatrix = None,
    tensor_type: TensorType = None,
    target: Target = None,
    mmproj: Mmproj = None,
    only_mmproj: OnlyMmproj = False,
    mmproj_type: MmprojType = "auto",
    base: Base = None,
    merge: Merge = False,
    adapters: Adapters = None,
    no_mtp: NoMtp = False,
    stream: Stream = False,
    revision: Revision = None,
    subfolder: Subfolder = None,
    cache_dir: CacheDir = None,
    split_max_size: SplitMaxSize = "0",
    split_max_tensors: SplitMaxTensors = 0,
    no_tensor_first_split: NoTensorFirstSplit = False,
    vocab_only: VocabOnly = False,
    metadata: MetadataFile = None,
    model_name: ModelName = None,
    chat_template: ChatTemplate = None,
    architecture: Architecture = None,
    tokenizer: Tokenizer = None,
    pre_tokenizer: PreTokenizer = None,
    drop: Drop = None,
    assignments: Set = None,
) -> Options:
    """A flag is the option of its name, but for these few. A token has none, because others can read a command line."""
    given = dict(locals())
    given |= {"mtp": not no_mtp, "tensor_first_split": not no_tensor_first_split, "drop": drop or ()}
    given["adapters"] = adapters or ()
    given |= {"tensor_types": parse_tensor_types(tensor_type), "set": parse_assignments(assignments)}
    return cast(Options, {key: given[key] for key in Options.__annotations__ if key != "token"})


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of `read_options`, in place of its first parameter, which gets their meaning."""
    shared = signature(read_options).parameters
    own = list(signature(command).parameters.values())[1:]

    def run(**given: Any) -> None:
        command(read_options(**{name: given.pop(name) for name in shared}), **given)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared.values(), *own)]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def parse_tensor_types(rules: list[str] | None) -> dict[str, str]:
    for rule in rules or ():
        if "=" not in rule:
            raise BadParameter(f"{rule!r} is not REGEX=TYPE.", param_hint="--tensor-type")
    return dict(rule.rpartition("=")[::2] for rule in rules or ())


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it can be, and else text."""
    values = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not key or not equals:
            raise BadParameter(f"{assignment!r} is not KEY=VALUE.", param_hint="--set")
        try:
            values[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            values[key] = text
    return values
