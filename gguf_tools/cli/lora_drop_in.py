"""The flags of llama.cpp's convert_lora_to_gguf.py, mapped onto the library."""

import argparse
from functools import partial
from pathlib import Path

from gguf_tools.cli.drop_in import named, run_as_that_script
from gguf_tools.cli.process import as_a_command
from gguf_tools.errors import OptionError
from gguf_tools.options import Options
from gguf_tools.output_types import SIMPLE_TYPES
from gguf_tools.parsing import parse_options


def main() -> None:
    arguments = _parser().parse_args()
    with as_a_command():
        from gguf_tools import pipeline

        if arguments.bigendian:
            raise OptionError(
                "--bigendian: writes for big-endian machines, which this converter cannot do. "
                "Use llama.cpp's convert_lora_to_gguf.py for that."
            )
        outtype = "f16" if arguments.outtype == "auto" else arguments.outtype
        base = arguments.base_model_id or arguments.base
        reading, writing, _ = parse_options(Options(outtype=outtype, target=arguments.target, base=base))
        request = pipeline.Request(writing, naming=partial(named, arguments.outfile or arguments.lora_path))
        run_as_that_script(arguments, arguments.lora_path, reading, request)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Converts a PEFT adapter to GGUF, with the flags of llama.cpp's script."
    )
    add = parser.add_argument
    add("lora_path", type=Path, help="the adapter's folder")
    add("--outfile", type=Path, help="a folder, by default the adapter's; or a file, with {ftype} for its type")
    add("--outtype", choices=SIMPLE_TYPES, default="f32", help="auto is f16")
    add("--base", type=Path, help="the base's folder or GGUF file; by default, the one that the adapter names")
    add("--base-model-id", metavar="ID", help="the base's hub id")
    add("--target", help="the llama.cpp on which the file must be right, as for gguf-convert")
    add("--dry-run", action="store_true", help="print the file's name and write nothing")
    add("--verbose", action="store_true", help="list every tensor")
    add("--no-lazy", "--trust-remote-code", action="store_true", help="accepted, and without effect")
    add("--bigendian", action="store_true", help=argparse.SUPPRESS)
    return parser
