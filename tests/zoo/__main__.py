"""Writes a tiny random checkpoint of each model type, with its reference logits, to OUT/TYPE."""

import argparse
import shutil
import sys
import traceback
from pathlib import Path

import torch
import transformers

from tests.zoo.make import make
from tests.zoo.quantize import ENCODINGS
from tests.zoo.table import MODELS, WHY


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.zoo", description=__doc__)
    parser.add_argument("out", type=Path, nargs="?", metavar="OUT")
    parser.add_argument("types", nargs="*", metavar="TYPE", help="by default, all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--encoding", choices=ENCODINGS, help="quantize it, and write OUT/TYPE-ENCODING")
    parser.add_argument("--tier", type=int, default=3, help="only this tier and those before it")
    parser.add_argument("--attainable", action="store_true", help="only those shown right on some build")
    parser.add_argument("--list", action="store_true", help="print type, tier, builds and remark, and write nothing")
    options = parser.parse_intermixed_args()
    if unknown := set(options.types) - set(MODELS):
        parser.error(f"no such type: {', '.join(sorted(unknown))}")
    if not (options.out or options.list):
        parser.error("OUT is required")
    return options


def make_all(names, out, seed, encoding):
    """Returns the types that failed, which do not stop the others."""
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failed = []
    for name in names:
        folder = out / (f"{name}-{encoding}" if encoding else name)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            make(name, folder, seed, encoding)
            print("made", folder, flush=True)
        except Exception:
            traceback.print_exc()
            shutil.rmtree(folder, ignore_errors=True)
            failed.append(name)
    return failed


def main():
    options = parse_arguments()
    names = [name for name in options.types or MODELS if MODELS[name].tier <= options.tier]
    names = [name for name in names if MODELS[name].right_on or not options.attainable]
    if options.list:
        for name in names:
            print(name, MODELS[name].tier, " ".join(MODELS[name].right_on) or "-", WHY.get(name, ""), sep="\t")
    elif failed := make_all(names, options.out, options.seed, options.encoding):
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
