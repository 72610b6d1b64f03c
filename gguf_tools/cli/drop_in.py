"""The flags of llama.cpp's convert_hf_to_gguf.py, mapped onto the library."""

import argparse

from gguf_tools.cli.convert import carry_out
from gguf_tools.cli.process import as_a_command
from gguf_tools.options import OUTTYPES, Options


def main() -> None:
    parser = argparse.ArgumentParser(description="Converts a checkpoint to GGUF, with the flags of llama.cpp's script.")
    parser.add_argument("model", help="the checkpoint's folder")
    parser.add_argument("--outfile", help="a file or a folder; by default the checkpoint's folder")
    parser.add_argument("--outtype", choices=OUTTYPES, default="auto")
    parser.add_argument("--target", default="b9222")
    parser.add_argument("--dry-run", action="store_true")
    arguments = parser.parse_args()
    with as_a_command():
        from gguf_tools.pipeline import prepare

        options = Options(outtype=arguments.outtype, target=arguments.target)
        carry_out(prepare(arguments.model, arguments.outfile or arguments.model, options), dry_run=arguments.dry_run)
