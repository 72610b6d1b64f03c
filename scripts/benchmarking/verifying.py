"""The CPU time of `verify`, beside that of the conversion that it checks."""

import re
import shutil

from benchmarking.conversions import WORKLOADS, Workload
from benchmarking.timing import OURS, Contender, elsewhere, empty

USUAL = (
    "NVFP4 dense",
    "NVFP4 dense, portable",
    "NVFP4 MoE",
    "FP8 to BF16",
    "FP8 to Q8_0",
    "BF16 to BF16",
    "BF16 to Q8_0",
    "BF16 to Q4_K_M",
)
CHECKED = {name: WORKLOADS[name] for name in USUAL} | {
    "FP8 kept, for `latest`": Workload(("fp8", "llama", 20), ("--target", "latest")),
    "MXFP4": Workload(("mxfp4", "llama", 36)),
    "MXFP4 of gpt-oss": Workload(("gpt-oss", "gpt-oss", 8)),
    "int8": Workload(("int8", "llama", 20)),
    "int4": Workload(("int4", "llama", 36)),
    "Asymmetric int4": Workload(("asymmetric", "llama", 36)),
    "AWQ": Workload(("awq", "llama", 36)),
    "GPTQ": Workload(("gptq", "llama", 36)),
    "GPTQ in activation order": Workload(("ordered", "llama", 12)),
}
# These take the quantizers of the llama.cpp that has `--quantize`, which are slow for codebooks.
BY_GGML = {
    f"BF16 to {kind}": Workload(("bf16", shape, 8), ("--outtype", kind))
    for kind, shape in (("TQ1_0", "dense"), ("TQ2_0", "dense"), ("IQ3_S", "narrow"))
}


def measure(settings):
    folder, outputs, made = settings.work / "checkpoint", settings.work / "outputs", None
    checked = CHECKED | (BY_GGML if settings.quantize else {})
    for name in (name for name in checked if re.search(settings.only, name)):
        workload, out = checked[name], outputs / "out.gguf"
        runtime = ("--runtime", settings.quantize.parents[1]) if name in BY_GGML else ()
        if workload.checkpoint != made:
            shutil.rmtree(folder, ignore_errors=True)
            scheme, shape, layers = made = workload.checkpoint
            elsewhere("workloads.make", folder, scheme, shape, max(1, round(layers * settings.scale)))
        commands = {
            "convert": [*OURS, folder, out, "--no-sync", *workload.ours, *runtime],
            "verify": [*OURS, "verify", folder, out],
        }
        contenders = {who: Contender([command], settings.slow_runs) for who, command in commands.items()}
        empty(outputs)
        Contender(list(commands.values()), 1).run()  # compiles the kernels
        for _ in range(settings.slow_runs):
            empty(outputs)
            for contender in contenders.values():
                contender.run()
        yield name, {who: contender.result() for who, contender in contenders.items()}
    shutil.rmtree(folder, ignore_errors=True)
