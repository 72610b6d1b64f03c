"""Runs a release from its source tree, and keeps what it stores and prints in tests/released/VERSION."""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.released.commands import SURFACE, WHOLE, json_commands
from tests.support.runtimes import RUNTIMES
from tests.zoo.make import make
from tests.zoo.table import MODELS, TIED

# b9222 ignores the scales of Qwen2's feed-forward weights, so a file for `latest` needs repair.
NARROW = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
MODEL = replace(MODELS["qwen2"], config=MODELS["qwen2"].config | TIED | NARROW, length=8)
MANIFEST = """\
out_dir = "batch"
target = "latest"

[[job]]
source = "model"
metadata = { general.author = "Ann" }

[[job.output]]
out = "profiled.gguf"
target = "profile.json"
outtype = "q8_0"
tensor-types = { "token_embd" = "q4_0" }
"""
PICKLE_RESULTS = f"""
import pickle
from gguf_tools import *

results = {{
    "report": plan("model", "planned.gguf"),
    "inspection": inspect("{WHOLE}"),
    "verification": verify("model", "{WHOLE}", target="b9222"),
    "batch": convert_many([Job("model", "planned.gguf", {{"outtype": "f16"}}), Job("./absent")], dry_run=True),
}}
with open("results.pickle", "wb") as file:
    pickle.dump({{name: (result, result.to_dict()) for name, result in results.items()}}, file)
"""


def record(source):
    def python(*arguments, folder, exits=(0,)):
        environment = os.environ | {"PYTHONPATH": str(source)}
        done = subprocess.run([sys.executable, "-B", *arguments], cwd=folder, env=environment, stdout=subprocess.PIPE)
        assert done.returncode in exits, arguments
        return done.stdout

    version = python("-m", "gguf_tools", "--version", folder=source).split()[-1].decode()
    folder, runtime = Path(__file__).with_name(version), RUNTIMES["0.3.38"]
    folder.mkdir()  # a release is recorded once
    make("qwen2", folder / "model", encoding="nvfp4", model=MODEL)
    (folder / "jobs.toml").write_text(MANIFEST)
    (folder / "surface.json").write_bytes(python(SURFACE, source / "convert.py", folder=folder))
    python("-m", "gguf_tools", "probe", runtime.home, "--output", "profile.json", folder=folder)
    (folder / "printed").mkdir()
    for name, arguments in json_commands(runtime).items():
        printed = python("-m", "gguf_tools", *arguments, folder=folder, exits=[int(name == "verify-faulty")])
        (folder / "printed" / f"{name}.json").write_bytes(printed)
    python("-c", PICKLE_RESULTS, folder=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.released.record", description=__doc__)
    parser.add_argument("source", type=Path, metavar="SOURCE_TREE")
    record(parser.parse_args().source.resolve())
