"""An adapter for a workload. As a script, it merges one as PEFT's users do: merging.py BASE ADAPTER OUT"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file


def make_adapter(base, folder, rank):
    pairs = {}
    for shard in base.glob("*.safetensors"):
        with safe_open(shard, "pt") as tensors:
            for name in filter(lambda name: name.endswith("_proj.weight"), tensors.keys()):
                rows, columns = tensors.get_slice(name).get_shape()
                stem = f"base_model.model.{name.removesuffix('.weight')}"
                pairs[f"{stem}.lora_A.weight"] = torch.randn(rank, columns) / 100
                pairs[f"{stem}.lora_B.weight"] = torch.randn(rows, rank) / 100
    folder.mkdir(exist_ok=True)
    save_file(pairs, folder / "adapter_model.safetensors")
    modules = sorted({name.split(".")[-3] for name in pairs})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": modules}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def merge(base, adapter, out):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype="auto"), adapter)
    model.merge_and_unload().save_pretrained(out)
    for file in Path(base).iterdir():
        if "safetensors" not in file.name and not Path(out, file.name).exists():
            shutil.copy(file, out)


if __name__ == "__main__":
    merge(*sys.argv[1:])
