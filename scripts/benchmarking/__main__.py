"""Times gguf-convert beside llama.cpp's converter (the peer) and a plain copy (the floor)."""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from benchmarking import conversions, extremes, presenting, resuming, verifying
from benchmarking.timing import elsewhere

PARTS = "conversions", "verifying", "resuming", "parts", "extremes", "kernels"


def parse():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="PATH", help="convert_hf_to_gguf.py, or the llama.cpp that has it")
    parser.add_argument(
        "--quantize", type=Path, metavar="PATH", help="llama-quantize, which follows the peer for K-quants"
    )
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", metavar="REGEX", help=f"among {'; '.join(conversions.WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--slow-runs", type=int, default=3, help="of the peer, and of synced and cold runs")
    parser.add_argument("--scale", type=float, default=1, help="of the workloads' numbers of layers")
    parser.add_argument("--work", type=Path, metavar="DIR", help="on the disk to measure, with 15 GB free")
    parser.add_argument("--json", type=Path, metavar="FILE", help="keeps the results; those already in it are updated")
    parser.add_argument("--chart", type=Path, metavar="FILE")
    settings = parser.parse_args()
    if settings.peer and settings.peer.is_dir():
        settings.peer /= "convert_hf_to_gguf.py"
    return settings


def measure(part, settings):
    if part == "conversions":
        return conversions.measure(settings, [name for name in conversions.WORKLOADS if re.search(settings.only, name)])
    if part in ("parts", "kernels"):  # which need much memory
        return (
            elsewhere("parts.measure", settings.work) if part == "parts" else elsewhere("throughput.measure")
        ).items()
    return {"verifying": verifying, "resuming": resuming, "extremes": extremes}[part].measure(settings)


def main():
    settings = parse()
    results = json.loads(settings.json.read_bytes()) if settings.json and settings.json.exists() else {}
    with tempfile.TemporaryDirectory(prefix="gguf-tools-", dir=settings.work) as work:
        settings.work = Path(work)
        for part in settings.parts:
            for name, result in measure(part, settings):
                print(f"Measured: {name}", file=sys.stderr)
                results.setdefault(part, {})[name] = result
                if settings.json:
                    settings.json.write_text(json.dumps(results, indent=1))
    print("\n".join(presenting.tables(results)))
    if settings.chart and "conversions" in results:
        presenting.chart(results["conversions"], settings.chart)


if __name__ == "__main__":
    main()
