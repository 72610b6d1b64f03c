"""Start-up, and what happens to time and memory as a checkpoint grows."""

import shutil

from benchmarking.timing import OURS, Contender, elsewhere, race

FEW_FILES = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]


def measure(settings):
    folder, outputs, cache = (settings.work / name for name in ("checkpoint", "outputs", "kernels"))

    def timed(command, runs=settings.runs, **keywords):
        return race({"ours": Contender([command], runs, **keywords)}, outputs)["ours"]

    def converting(*flags, source=folder):
        return [*OURS, source, outputs, "--no-sync", "--threads", 2, *flags]

    def make(*layout, **keywords):
        shutil.rmtree(folder, ignore_errors=True)
        elsewhere("workloads.make", folder, *layout, **keywords)

    yield "`--help`", timed([*OURS, "--help"])
    smol = elsewhere("workloads.smol")
    yield "SmolLM2-135M", timed(converting(source=smol))
    yield "SmolLM2-135M to Q8_0", timed(converting("--outtype", "q8_0", source=smol))

    for tokens in 49_152, 262_144:
        make("nvfp4", "tiny", 1, vocabulary=tokens)
        yield f"A tiny model with {tokens:,} tokens", timed(converting())

    uncompiled = {"environment": {"NUMBA_CACHE_DIR": str(cache)}, "before": lambda: shutil.rmtree(cache, True)}
    make("nvfp4", "dense", 1)
    yield "One NVFP4 layer", timed(converting())
    for flags in (), ("--target", "portable"), ("--dequantize", "--outtype", "q8_0"), ("--outtype", "q4_k_m"):
        shown = f", `{' '.join(flags)}`" if flags else ""
        yield f"The same on a first run{shown}", timed(converting(*flags), settings.slow_runs, **uncompiled)

    for shape, layers in ("dense", 4), ("dense", 40), ("moe", 1), ("moe", 10):
        make("nvfp4", shape, layers)
        yield f"NVFP4 {shape}, layers: {layers}", timed(converting(), 1)
    make("nvfp4", "wide", 1)
    yield "NVFP4 with one tensor of 4 GB", timed(converting(), 1)

    for layers in 16, 33, 61:
        make("nvfp4", "giant", layers, shards=160, hollow=True)
        tensors = 3 + layers * (4 * (3 * 256 + 4) + 5)
        yield (
            f"Planning {tensors:,} tensors in 160 shards",
            timed([*FEW_FILES, *converting("--dry-run")], settings.slow_runs),
        )
    shutil.rmtree(folder)
