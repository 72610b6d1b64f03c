"""Measures each --outtype beside llama-quantize: size, weight error and KL divergence. Prints docs/types.md's tables.

Needs the dev extra and the builds from scripts/runtimes, and downloads two small models. Exits with 1 if a type is
more than 1 % larger than llama-quantize's, has over 1.02 times its weight error, or 1.05 times its KL divergence.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

import gguf_tools

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gguf-tools"
RUNTIMES = Path(os.environ.get("GGUF_TOOLS_RUNTIMES") or CACHE / "runtimes")
TOOLS = RUNTIMES / "b9222/bin"
PEER = RUNTIMES / "0.3.38/vendor/llama.cpp/convert_hf_to_gguf.py"

# All of GPT-2's widths are multiples of 256. Four fifths of SmolLM2 takes the fallbacks.
MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
SETTINGS = ("config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt")
JUDGED_BY_LOGITS = "smollm2"
COMPARED = ("q6_k", "q5_k_m", "q4_k_m", "q4_0")
TYPES = ("q8_0", *COMPARED, "nvfp4")
LIMITS = {"size": 1.01, "error": 1.02, "weighted": 1.02, "divergence": 1.05}
COLUMNS = ("Type", "imatrix", "MB", "Weight error", "Weighted by the imatrix", "KL divergence")


class Measures(NamedTuple):
    size: float
    error: float
    weighted: float
    divergence: float


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def without_masks(folder, work):
    """GPT-2 stores its causal masks, which llama.cpp's converter refuses."""
    copy = work / "gpt2"
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    tensors = load_file(folder / "model.safetensors")
    save_file({name: each for name, each in tensors.items() if each.ndim < 4}, copy / "model.safetensors")
    return copy


class Bench:
    """One model in 16 bits, with its importance matrix and its logits."""

    def __init__(self, name, work, chunks, threads):
        self.work, self.threads = work, threads
        self.flags = ("-c", 512, "-b", 512, "--chunks", chunks, "-t", threads)
        self.base, self.imatrix, self.logits = (work / f"{name}.{end}" for end in ("gguf", "imatrix.gguf", "logits"))
        self.has_logits = name == JUDGED_BY_LOGITS
        if not self.imatrix.exists():
            self._prepare(name)
        self.original = tensors_of(self.base)
        self.importance = {name.removesuffix(".in_sum2"): each.data for name, each in tensors_of(self.imatrix).items()}

    def _prepare(self, name):
        folder = Path(snapshot_download(MODELS[name], allow_patterns=[*SETTINGS, "model.safetensors"]))
        if name == "gpt2":  # not one of our families, but a GGUF file of any architecture is a source
            run(sys.executable, PEER, without_masks(folder, self.work), "--outtype", "bf16", "--outfile", self.base)
        else:
            gguf_tools.convert(folder, self.base, outtype="bf16")
        # English that every machine has: Python's reference manual. The two texts share no topic.
        calibration, test = self.work / "calibration.txt", self.work / "test.txt"
        for path, names in ((calibration, ("objects", "import", "debugger")), (test, ("execmodel", "compound"))):
            path.write_text(" ".join(" ".join(topics[topic] for topic in names).split()), encoding="utf-8")
        if self.has_logits:
            self._perplexity(self.base, "-f", test)
        run(TOOLS / "llama-imatrix", "-m", self.base, "-f", calibration, "-o", self.imatrix, *self.flags)

    def _perplexity(self, model, *flags):
        return run(TOOLS / "llama-perplexity", "-m", model, "--kl-divergence-base", self.logits, *self.flags, *flags)

    def ours(self, outtype, guided):
        path = self.work / "ours.gguf"
        path.unlink(missing_ok=True)
        imatrix = self.imatrix if guided else None
        gguf_tools.convert(self.base, path, outtype=outtype, imatrix=imatrix, threads=self.threads, sync=False)
        return self.measure(path)

    def theirs(self, outtype, guided):
        path = self.work / "theirs.gguf"
        run(TOOLS / "llama-quantize", *("--imatrix", self.imatrix) * guided, self.base, path, outtype, self.threads)
        return self.measure(path)

    def measure(self, path):
        """Errors are root mean squares, relative to the weights', over all matrices that are quantized."""
        written, plain, weighted = tensors_of(path), np.zeros(2), []
        for name, tensor in written.items():
            if gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] > 1:
                side = written.get(name.removesuffix("weight") + "scale")
                original = values_of(self.original[name])
                miss = values_of(tensor) * (side.data if side else 1) - original
                columns = np.array([np.square(each).sum(axis=0, dtype=np.float64) for each in (miss, original)])
                plain += columns.sum(axis=1)
                if name in self.importance:  # inputs differ widely in size, so each matrix counts the same
                    weighted.append(np.divide(*columns @ self.importance[name].ravel()))
        divergence = np.nan
        if self.has_logits:
            divergence = float(re.search(r"Mean +KLD: +(\S+)", self._perplexity(path, "--kl-divergence"))[1])
        return Measures(path.stat().st_size / 1e6, np.divide(*plain) ** 0.5, np.mean(weighted) ** 0.5, divergence)


def row(outtype, guided, ours, theirs):
    cells = [
        f"{value:{style}}" + (f" ({theirs[index]:{style}})" if theirs else "")
        for index, (value, style) in enumerate(zip(ours, (".1f", ".4f", ".4f", ".4f"), strict=True))
        if not np.isnan(value)
    ]
    return f"| `{outtype}` | {'yes' if guided else 'no'} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--chunks", type=int, default=4, help="of 512 tokens, half of which are scored")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--work", type=Path, help="a folder that keeps the 16-bit files and logits for another run")
    options = parser.parse_args()

    misses = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as work:
            bench = Bench(name, options.work or Path(work), options.chunks, options.threads)
            print(f"\n{MODELS[name]}, {bench.base.stat().st_size / 1e6:.1f} MB in BF16; llama-quantize in brackets")
            columns = COLUMNS if bench.has_logits else COLUMNS[:-1]
            print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
            for outtype in (each for each in options.types if bench.has_logits or each in COMPARED):
                for guided in (False,) if outtype == "q8_0" else (False, True):
                    ours = bench.ours(outtype, guided)
                    theirs = bench.theirs(outtype, guided) if outtype in COMPARED else None
                    print(row(outtype, guided, ours, theirs), flush=True)
                    misses += [
                        f"{name}, {outtype}{' with imatrix' * guided}: {measure} is over {limit} times llama-quantize's"
                        for measure, limit in LIMITS.items()
                        if theirs and getattr(ours, measure) > limit * getattr(theirs, measure)
                    ]
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
