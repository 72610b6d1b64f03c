"""What --resume costs an unbroken run, and what it saves one that was killed. All are synced."""

import shutil
import subprocess
import time

import psutil

from benchmarking.timing import OURS, Contender, elsewhere, empty, race

KILLED_AT = 0.8


def measure(settings):
    folder, outputs = settings.work / "checkpoint", settings.work / "outputs"
    elsewhere("workloads.make", folder, "nvfp4", "dense", max(1, round(36 * settings.scale)))
    plain = [*OURS, folder, out := outputs / "out.gguf"]
    empty(outputs)
    Contender([plain], 1).run()  # warms the page cache and compiles the kernels
    size, resuming = out.stat().st_size, [*plain, "--resume"]

    def begin():
        with subprocess.Popen(list(map(str, resuming)), stderr=subprocess.DEVNULL) as process:
            while psutil.Process(process.pid).io_counters().write_chars < KILLED_AT * size:
                time.sleep(0.005)
            process.kill()

    contenders = {
        "A whole run": Contender([plain], settings.runs),
        "The same with `--resume`": Contender([resuming], settings.runs),
        f"The rest, after a kill at {KILLED_AT:.0%}": Contender([resuming], settings.runs, before=begin),
    }
    yield from race(contenders, outputs).items()
    shutil.rmtree(folder)
