"""Large conversions, beside the peer and the floor."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarking.timing import OURS, Contender, elsewhere, empty, evict, race

FLOOR = [sys.executable, Path(__file__).with_name("floor.py")]


class Workload(NamedTuple):
    checkpoint: tuple[str, str, int]
    ours: tuple[str, ...] = ()
    peer: tuple[str, ...] = ()
    quantized: tuple[str, ...] = ()  # by llama-quantize, after the peer
    cold: bool = False
    synced: bool = False  # also timed with the output synced
    rank: int = 0  # of an adapter on every matrix, which PEFT merges and saves before the peer runs


Q8_0, BF16 = ("--outtype", "q8_0"), ("--outtype", "bf16")
FIVE = "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"
WORKLOADS = {
    "NVFP4 dense": Workload(("nvfp4", "dense", 36), synced=True),
    "NVFP4 dense, portable": Workload(("nvfp4", "dense", 36), ("--target", "portable")),
    "NVFP4 dense, cold cache": Workload(("nvfp4", "dense", 36), cold=True),
    "NVFP4 MoE": Workload(("nvfp4", "moe", 12)),
    "FP8 to BF16": Workload(("fp8block", "dense", 12), BF16, BF16),
    "FP8 to Q8_0": Workload(("fp8block", "dense", 12), Q8_0, Q8_0, synced=True),
    "BF16 to BF16": Workload(("bf16", "dense", 8), BF16, BF16, synced=True),
    "BF16 to Q8_0": Workload(("bf16", "dense", 8), Q8_0, Q8_0),
    "BF16 to Q4_K_M": Workload(("bf16", "dense", 8), ("--outtype", "q4_k_m"), BF16, ("Q4_K_M",)),
    "BF16 to five types": Workload(("bf16", "dense", 8), ("--outtype", ",".join(FIVE)), BF16, FIVE),
    "BF16 and a LoRA to Q8_0": Workload(("bf16", "dense", 8), Q8_0, Q8_0, rank=16),
}


def measure(settings, names):
    folder, outputs, made = settings.work / "checkpoint", settings.work / "outputs", None
    for name in names:
        workload = WORKLOADS[name]
        if workload.cold and not hasattr(os, "posix_fadvise"):
            continue
        if workload.checkpoint != made:
            shutil.rmtree(folder, ignore_errors=True)
            scheme, shape, layers = made = workload.checkpoint
            elsewhere("workloads.make", folder, scheme, shape, max(1, round(layers * settings.scale)))
        yield name, _race(workload, folder, outputs, settings)
    shutil.rmtree(folder, ignore_errors=True)


def _race(workload, folder, outputs, settings):
    out = outputs / "out.gguf"
    ours, merging, whole = [*OURS, folder, outputs, *workload.ours], [], folder
    if workload.rank:
        elsewhere("merging.make_adapter", folder, adapter := folder.with_name("adapter"), workload.rank)
        ours += "--adapter", adapter
        merging = [
            [sys.executable, Path(__file__).with_name("merging.py"), folder, adapter, whole := outputs / "merged"]
        ]
    empty(outputs)
    Contender([[*ours, "--no-sync"]], 1).run()  # warms the page cache and compiles the kernels
    sizes = {"input": _size(folder, "*.safetensors"), "output": _size(outputs, "*.gguf")}
    floor = [*FLOOR, folder, out, max(sizes.values())]

    before = (lambda: evict(folder)) if workload.cold else None
    runs = settings.slow_runs if workload.cold else settings.runs
    contenders = {"floor": Contender([floor], runs, before=before)}
    contenders["ours"] = Contender([[*ours, "--no-sync"]], runs, before=before)
    if settings.peer and (settings.quantize or not workload.quantized):
        steps = [*merging, [sys.executable, settings.peer, whole, "--outfile", out, *workload.peer]]
        steps += [[settings.quantize, out, outputs / f"{kind}.gguf", kind] for kind in workload.quantized]
        contenders["peer"] = Contender(steps, settings.slow_runs, before=before)
    results = sizes | race(contenders, outputs)
    if workload.synced:
        # Apart, because the disk stays busy after a synced file is deleted.
        synced = {"synced floor": [*floor, "sync"], "ours synced": ours}
        results |= race({name: Contender([command], settings.slow_runs) for name, command in synced.items()}, outputs)
    return results


def _size(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(pattern))
