"""Writes OUT/NAME for each name: a tiny random model, quantized by the real producer, with its reference logits."""

import argparse
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scripts.quantizing.classic.families import FAMILIES
from scripts.quantizing.classic.recipes import RECIPES
from scripts.quantizing.make import make
from scripts.quantizing.recent.fixtures import FIXTURES

NAMES = (
    f"A NAME is FAMILY-RECIPE. Families: {', '.join(FAMILIES)}. Recipes: {', '.join(RECIPES)}. "
    f"Or it is one of these: {', '.join(FIXTURES)}."
)


def main():
    parser = argparse.ArgumentParser(prog="scripts/checkpoints", description=__doc__, epilog=NAMES)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--model", type=Path, metavar="DIR", help="quantize this model; FAMILY is then any label")
    arguments = parser.parse_intermixed_args()
    failed = []
    for name in arguments.names:
        try:
            # A process for each: producers patch transformers, after which its own FP8 quantizer silently does nothing.
            with ProcessPoolExecutor(1) as process:
                process.submit(make, arguments.out / name, arguments.model).result()
            print("made", name, flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
