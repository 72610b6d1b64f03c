"""Measures the mixes and --size beside llama-quantize. Prints docs/types.md's table, and draws its chart.

Needs the dev extra and the builds from scripts/runtimes, and downloads a small model. Exits with 1 if a mix is more
than 1 % larger than llama-quantize's or has over 1.02 times its weight error, or if --size misses its goal.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import gguf
import numpy as np
from huggingface_hub import snapshot_download

import gguf_tools

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gguf-tools"
RUNTIMES = Path(os.environ.get("GGUF_TOOLS_RUNTIMES") or CACHE / "runtimes")
TOOLS = RUNTIMES / "b9222/bin"

# All of Granite's widths are multiples of 256, and --size was not tuned on it. Most of SmolLM2 takes the fallbacks.
MODELS = {"granite": "ibm-granite/granite-4.0-350m", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
FILES = ("config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt", "model.safetensors")
# English that every machine has: Python's reference manual. The two texts share no topic.
TEXTS = {"calibration": ("objects", "import", "debugger"), "test": ("execmodel", "compound")}
CALIBRATION_CHUNKS = 4
ROW_STEP = 8  # the weight error is of every so many rows
GOALS = dict.fromkeys(("q3_k_m", "q4_k_m", "q5_k_m"), 0.85)  # for --size's KL divergence over llama-quantize's
LIMITS = {"size": 1.01, "error": 1.02}
LABELS = {"theirs": "llama-quantize", "ours": "--outtype", "sized": "--size"}


class Measures(NamedTuple):
    size: int
    error: float
    divergence: float
    uncertainty: float
    chunks: list[float]  # the divergence in each


class Row(NamedTuple):
    outtype: str
    guided: bool
    theirs: Measures
    ours: Measures
    sized: Measures  # to llama-quantize's size


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(np.ascontiguousarray(tensor.data[::ROW_STEP]), tensor.tensor_type)


class Bench:
    """One model in 16 bits, with its importance matrix and its logits."""

    def __init__(self, name, work, chunks, threads):
        self.name, self.work, self.threads = name, work, threads
        self.flags = ("-c", 512, "-b", 512, "-t", threads)
        self.base, self.imatrix, self.logits = (work / f"{name}.{end}" for end in ("gguf", "imatrix.gguf", "logits"))
        if not self.imatrix.exists():
            self._prepare(chunks)
        self.original = tensors_of(self.base)
        self.importance = {name.removesuffix(".in_sum2"): each.data for name, each in tensors_of(self.imatrix).items()}

    def _prepare(self, chunks):
        gguf_tools.convert(Path(snapshot_download(MODELS[self.name], allow_patterns=FILES)), self.base, outtype="bf16")
        calibration, test = paths = [self.work / f"{text}.txt" for text in TEXTS]
        for path, names in zip(paths, TEXTS.values(), strict=True):
            path.write_text(" ".join(" ".join(topics[topic] for topic in names).split()), encoding="utf-8")
        self._perplexity(self.base, "-f", test, "--chunks", chunks)
        flags = "-f", calibration, "--chunks", CALIBRATION_CHUNKS, "--no-ppl", *self.flags
        run(TOOLS / "llama-imatrix", "-m", self.base, "-o", self.imatrix, *flags)

    def _perplexity(self, model, *flags):
        return run(TOOLS / "llama-perplexity", "-m", model, "--kl-divergence-base", self.logits, *self.flags, *flags)

    def row(self, outtype, guided):
        theirs = self.measured("theirs", outtype, guided)
        return Row(outtype, guided, theirs, *(self.measured(maker, outtype, guided) for maker in ("ours", "sized")))

    def measured(self, maker, outtype, guided):
        record = self.work / f"{self.name}.{maker}.{outtype}{'.imatrix' * guided}.json"
        if not record.exists():
            path, imatrix = record.with_suffix(".gguf"), self.imatrix if guided else None
            if maker == "theirs":
                run(TOOLS / "llama-quantize", *("--imatrix", imatrix) * guided, self.base, path, outtype, self.threads)
            else:
                size = self.measured("theirs", outtype, guided).size
                options = {"size": size} if maker == "sized" else {"outtype": outtype}
                gguf_tools.convert(self.base, path, imatrix=imatrix, threads=self.threads, sync=False, **options)
            record.write_text(json.dumps([path.stat().st_size, self._error(path, guided), *self._divergence(path)]))
            path.unlink()
        return Measures(*json.loads(record.read_text()))

    def _error(self, path, guided):
        """The root mean square of the error over that of the weights. Each quantized matrix counts the same."""
        ratios = []
        for name, tensor in tensors_of(path).items():
            if gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] > 1:
                original = values_of(self.original[name])
                columns = np.square([values_of(tensor) - original, original]).sum(axis=1, dtype=np.float64)
                is_weighted = guided and name in self.importance
                ratios.append(np.divide(*(columns @ self.importance[name].ravel() if is_weighted else columns.sum(1))))
        return np.mean(ratios) ** 0.5

    def _divergence(self, path):
        printed = self._perplexity(path, "--kl-divergence")
        mean, uncertainty = map(float, re.search(r"Mean +KLD: +(\S+) ± +(\S+)", printed).groups())
        running = np.array(re.findall(r"^ +\d+ (?:[^±\n]+± +\S+){2} +(\S+) ±", printed, re.MULTILINE), float)
        return mean, uncertainty, np.diff(running * np.arange(1, len(running) + 1), prepend=0).tolist()


def change(ours, theirs):
    """With the standard error of the differences, chunk by chunk."""
    differences = np.subtract(ours.chunks, theirs.chunks * np.array(ours.divergence / theirs.divergence))
    spread = differences.std(ddof=1) / len(differences) ** 0.5 / theirs.divergence
    return f"{100 * (ours.divergence / theirs.divergence - 1):+.0f} ± {100 * spread:.0f} %".replace("-", "−")


def table_line(row):
    cells = [f"`{row.outtype}`", "yes" if row.guided else "no", f"{row.theirs.size / 1e6:.1f}"]
    cells += [f"{row.ours.error / row.theirs.error:.3f}", f"{row.theirs.divergence:.4f} ± {row.theirs.uncertainty:.4f}"]
    cells += [f"{each.divergence:.4f} ({change(each, row.theirs)})" for each in (row.ours, row.sized)]
    return f"| {' | '.join(cells)} |"


def misses(row):
    subject = f"{row.outtype}{' with imatrix' * row.guided}"
    for measure, limit in LIMITS.items():
        if getattr(row.ours, measure) > limit * getattr(row.theirs, measure):
            yield f"{subject}: {measure} is over {limit} times llama-quantize's"
    if row.sized.divergence > GOALS.get(row.outtype, np.inf) * row.theirs.divergence:
        yield f"{subject}: --size has over {GOALS[row.outtype]} times llama-quantize's KL divergence"


def draw(rows, path):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.4), sharex=True, sharey=True, layout="constrained")
    for guided, panel in enumerate(panels):
        own = sorted((row for row in rows if row.guided == guided), key=lambda row: row.theirs.size)
        for (maker, label), style in zip(LABELS.items(), ("o-C7", "s--C0", "D-C1"), strict=True):
            points = [getattr(row, maker) for row in own]
            panel.plot([p.size / 1e6 for p in points], [p.divergence for p in points], style, label=label, markersize=4)
        for row in own:
            place = row.theirs.size / 1e6, row.theirs.divergence
            panel.annotate(row.outtype, place, (4, 4), textcoords="offset points", fontsize=8)
        panel.set(title=f"{'With' if guided else 'Without'} an importance matrix", xlabel="MB", yscale="log")
        panel.set_yticks([0.01, 0.03, 0.1, 0.3], ["0.01", "0.03", "0.1", "0.3"])
        panel.minorticks_off()
        panel.margins(0.12)
    panels[0].set_ylabel("KL divergence from BF16")
    panels[1].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="granite")
    parser.add_argument("--types", nargs="+", default=list(GOALS), help="any of llama-quantize's mixes")
    parser.add_argument("--chunks", type=int, default=6, help="of 512 tokens, half of which are scored")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--work", type=Path, help="a folder that keeps the logits and each result for another run")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as work:
        bench, rows = Bench(options.model, options.work or Path(work), options.chunks, options.threads), []
        print(f"{MODELS[options.model]}, {bench.base.stat().st_size / 1e6:.1f} MB in BF16\n")
        columns = "Mix", "imatrix", "MB", "Weight error", *(f"KL, `{label}`" for label in LABELS.values())
        print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for guided in False, True:
            for outtype in options.types:
                rows.append(bench.row(outtype, guided))
                print(table_line(rows[-1]), flush=True)
    if options.chart:
        draw(rows, options.chart)
    sys.exit("\n".join(miss for row in rows for miss in misses(row)) or None)


if __name__ == "__main__":
    main()
