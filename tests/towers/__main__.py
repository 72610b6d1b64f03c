"""Writes tiny random multimodal checkpoints, with their reference embeddings, to OUT/CASE."""

import argparse
import shutil
from pathlib import Path

import torch
import transformers

from tests.towers.make import make
from tests.towers.newer import CASES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.towers", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default, all of {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for case in options.cases or CASES:
        shutil.rmtree(options.out / case, ignore_errors=True)
        make(case, options.out / case, options.seed)
        print("made", options.out / case, flush=True)


if __name__ == "__main__":
    main()
