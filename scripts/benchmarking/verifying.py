"""The CPU time of `verify`, beside that of the conversion that it checks."""

import re
import shutil

from benchmarking.conversions import WORKLOADS
from benchmarking.timing import OURS, Contender, elsewhere, empty

CHECKED = "NVFP4 dense", "NVFP4 MoE", "FP8 to BF16", "FP8 to Q8_0", "BF16 to BF16", "BF16 to Q8_0", "BF16 to Q4_K_M"


def measure(settings):
    folder, outputs, made = settings.work / "checkpoint", settings.work / "outputs", None
    for name in (name for name in CHECKED if re.search(settings.only, name)):
        workload, out = WORKLOADS[name], outputs / "out.gguf"
        if workload.checkpoint != made:
            shutil.rmtree(folder, ignore_errors=True)
            scheme, shape, layers = made = workload.checkpoint
            elsewhere("workloads.make", folder, scheme, shape, max(1, round(layers * settings.scale)))
        commands = {
            "convert": [*OURS, folder, out, "--no-sync", *workload.ours],
            "verify": [*OURS, "verify", folder, out],
        }
        contenders = {who: Contender([command], settings.slow_runs) for who, command in commands.items()}
        for _ in range(settings.slow_runs):
            empty(outputs)
            for contender in contenders.values():
                contender.run()
        yield name, {who: contender.result() for who, contender in contenders.items()}
    shutil.rmtree(folder, ignore_errors=True)
