"""The choices that decide what a conversion writes."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from gguf_tools.errors import OptionError

PathLike = str | os.PathLike[str]

OUTTYPES = ("auto", "bf16", "f16", "f32", "q8_0", "nvfp4", "q4_k_m", "q5_k_m", "q6_k", "q4_0")


class Options(TypedDict, total=False):
    """The keywords of `convert` and `plan` that shape the file. Each is the flag of the same name."""

    outtype: str
    dequantize: bool
    fp8_as_q8: bool
    imatrix: PathLike | None
    tensor_types: Mapping[str, str]
    target: PathLike
    mtp: bool
    architecture: str | None
    tokenizer: PathLike | None
    pre_tokenizer: str | None
    drop: Sequence[str]
    set: Mapping[str, Any]


def check_options(options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise OptionError(f"{unknown[0]}: is not an option. There are {', '.join(sorted(Options.__optional_keys__))}.")
    outtype = options.get("outtype", "auto")
    if str(outtype).lower() not in OUTTYPES:
        raise OptionError(f"--outtype: {outtype} is unknown. Give one of {', '.join(OUTTYPES)}.")
    if isinstance(options.get("drop"), str):
        raise OptionError("drop: is one text. Give a list of regular expressions.")
    for pattern in options.get("drop", ()):
        check_pattern("--drop", pattern)
    for pattern in options.get("tensor_types", {}):
        check_pattern("--tensor-type", pattern)


def check_pattern(flag: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise OptionError(f"{flag}: {pattern} is not a regular expression ({error}). Correct it.") from None
