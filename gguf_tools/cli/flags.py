"""The flags that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from gguf_tools.options import OUTTYPES

Outtype = Annotated[
    str,
    Option(
        metavar="TYPE",
        autocompletion=lambda: list(OUTTYPES),
        help=f"The type of plain and dequantized weights: {', '.join(OUTTYPES)}.",
    ),
]
Dequantize = Annotated[bool, Option("--dequantize", help="Send every quantized weight to --outtype, NVFP4 too.")]
Imatrix = Annotated[Path | None, Option(metavar="FILE", help="Weigh rounding errors by llama.cpp's importance matrix.")]
TensorType = Annotated[
    list[str] | None, Option(metavar="REGEX=TYPE", help="The type of the tensors that match. Repeatable.")
]
NoMtp = Annotated[bool, Option("--no-mtp", help="Leave out the layers for multi-token prediction.")]
Target = Annotated[
    str,
    Option(
        metavar="BUILD",
        autocompletion=lambda: ["b9222", "latest", "portable"],
        help="The llama.cpp on which the file must be right: bNNNN and later, latest, portable (any, Macs too), "
        "or a profile from `probe`.",
    ),
]
Architecture = Annotated[str | None, Option(metavar="NAME", help="Read a renamed model as this architecture.")]
Tokenizer = Annotated[Path | None, Option(metavar="DIR", help="Take the tokenizer from another folder.")]
PreTokenizer = Annotated[str | None, Option(metavar="NAME", help="Use this splitting rule of llama.cpp's.")]
Drop = Annotated[
    list[str] | None, Option(metavar="REGEX", help="Leave out the surplus tensors that match. Repeatable.")
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of config.json. Repeatable.")
]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="By default, the cores that this process may use.")]
NoSync = Annotated[bool, Option("--no-sync", help="Do not wait until the file is on the disk.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else, on stdout.")]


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
