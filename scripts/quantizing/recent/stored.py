"""A checkpoint's tensors, config and other JSON files, in memory and on disk."""

import json
import re
from dataclasses import dataclass, field

from safetensors.torch import load_file, save_file


@dataclass
class Stored:
    tensors: dict
    config: dict
    files: dict = field(default_factory=dict)


def read(folder):
    tensors = {
        name: tensor.clone()
        for path in sorted(folder.glob("*.safetensors"))
        for name, tensor in load_file(path).items()
    }
    return Stored(tensors, json.loads((folder / "config.json").read_text()))


def write(stored, folder, shards=None):
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(stored.tensors)
    parts = {"model.safetensors": names} if not shards else {shards.format(i + 1, 2): names[i::2] for i in range(2)}
    for file, part in parts.items():
        save_file({name: stored.tensors[name].contiguous() for name in part}, folder / file, {"format": "pt"})
        (folder / file).chmod(0o644)
    files = {"config.json": stored.config, **stored.files}
    if shards:
        files["model.safetensors.index.json"] = {
            "metadata": {"total_size": sum(t.nbytes for t in stored.tensors.values())},
            "weight_map": {name: file for file, part in parts.items() for name in part},
        }
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content, indent=1, sort_keys=True) + "\n")


def load(family, folder, dtype):
    model, report = family.model_class.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
    )
    unexpected = [name for name in report["unexpected_keys"] if not re.search(family.ignored, name)]
    assert not [*report["missing_keys"], *unexpected], report
    return model.eval()
