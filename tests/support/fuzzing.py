"""Feeds damaged files to the whole converter. scripts/fuzz does so with coverage to guide it, and the tests briefly."""

import json
import random
import shutil
from contextlib import suppress
from math import prod

import numpy as np

import gguf_tools
from gguf_tools.gguf_file import read_file
from tests.support.corpus import FIXTURES
from tests.support.files import DTYPES

PARSERS = {
    "safetensors": ("model.safetensors", "model.safetensors.index.json"),
    "gguf": ("model.gguf",),
    "config": ("config.json", "generation_config.json", "hf_quant_config.json"),
    "tokenizer": ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "chat_template.jinja", "README.md"),
}
ODD_VALUES = [
    *(None, True, False, 0, 1, 2, 3, -1, 7, 64, 255, 1 << 20, 1 << 31, 1 << 64, 10**400),
    *(0.0, 0.5, -1.5, 1e-46, 1e38, 1e300, float("nan"), float("inf")),
    *("", "x", "../x", "\ud800", "\0", "yarn", "linear", *DTYPES),
    *([], [0], [1], [1, 1], [2, 1], [-1, 2], [[1]], [None], ["x"], [{}], {}, {"x": 1}, {"type": "Sequence"}),
]
CARD = b"---\nlicense: mit\ntags: [a, b]\nbase_model: a/b-7B-v1\ndatasets:\n- https://huggingface.co/c/d\n---\n"
LARGEST = 20 << 20


class Fuzzer:
    """An input is a byte that picks a file of a sound checkpoint, and then that file's content or header."""

    def __init__(self, parser, work, fixtures=FIXTURES):
        self.work, self.cases, self.seeds = work, [], []
        for base in fixtures.values():
            for name in PARSERS[parser]:
                if len(self.cases) < 256 and (content := self._content(base, name)):
                    self.seeds.append(bytes([len(self.cases)]) + content)
                    self.cases.append((base, name))

    def run(self, data):
        """Raises only if the converter fails in some other way than a ConversionError."""
        base, name = self.cases[data[0] % len(self.cases)] if data else self.cases[0]
        folder, out, content = self.work / "model", self.work / "out.gguf", data[1:]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for path in base.iterdir():
            if path.name != name and (name, path.name) != ("tokenizer.model", "tokenizer.json"):
                (folder / path.name).symlink_to(path)
        if name == "model.safetensors":
            content = len(content).to_bytes(8, "little") + content + b"<" * _data_size(content)
        (folder / name).write_bytes(content + b"<" * (3 << 20) * (name == "model.gguf"))

        source, target = (
            folder / name if name == "model.gguf" else folder,
            ("b9222", "portable", "latest")[len(data) % 3],
        )
        try:
            if name == "model.gguf":
                gguf_tools.inspect(source)
            if gguf_tools.plan(source, out, target=target).size < LARGEST and not name.startswith("tokenizer"):
                gguf_tools.convert(source, out, target=target, threads=1, sync=False)
        except gguf_tools.ConversionError:
            return "refused"
        return "accepted"

    def _content(self, base, name):
        if name == "model.gguf":
            header = read_file(gguf_tools.convert(base, self.work / name, target="latest", sync=False).output)
            return (self.work / name).read_bytes()[: min(tensor.offset for tensor in header.tensors.values())]
        if not (base / name).exists():
            return CARD if name == "README.md" and base.name.startswith("qwen2") else None
        content = (base / name).read_bytes()
        if name == "model.safetensors":
            return content[8 : 8 + int.from_bytes(content[:8], "little")]
        return json.dumps(json.loads(content)).encode() if name.endswith(".json") else content


def mutate(data, seed):
    """Changes a JSON document so that it still parses, and anything else by the byte."""
    rng = random.Random(seed)
    try:
        document = json.loads(data[1:])
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or not document or rng.random() < 0.1:
        changed = bytearray(data or b"\0")
        for _ in range(rng.randint(1, 3)):
            # Both ends of a GGUF header are numbers, and its middle is the vocabulary.
            place = rng.choice([1, -1]) * int(rng.expovariate(1 / 1500)) % len(changed)
            changed[place] = rng.choice([0, 1, 2, 8, 9, 40, 43, 127, 255, rng.randrange(256)])
        return bytes(changed)
    for _ in range(rng.randint(1, 2)):
        _change(document, rng)
    if rng.random() < 0.9:
        with suppress(KeyError, TypeError, OverflowError):
            _lay_out_again(document)
    return data[:1] + json.dumps(document).encode()


def _change(node, rng):
    if not node:
        return
    keys = list(node) if isinstance(node, dict) else range(len(node))
    key, action = rng.choice(keys), rng.random()
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8:
        _change(node[key], rng)
    elif action < 0.15:
        del node[key]
    elif action < 0.3:
        node[key] = json.loads(json.dumps(node[rng.choice(keys)]))
    elif action < 0.4 and isinstance(node, dict):
        node[f"{key.rpartition('.')[0]}.{rng.choice(keys).rpartition('.')[2]}".lstrip(".")] = node.pop(key)
    elif action < 0.55 and type(node[key]) is int:
        node[key] = rng.choice([node[key] * 2, node[key] // 2, node[key] + 1, node[key] - 1])
    else:
        node[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))


def _lay_out_again(header):
    """Gives a safetensors header sound offsets, so that its odd shapes reach the later steps."""
    end = 0
    for entry in (entry for name, entry in header.items() if name != "__metadata__"):
        size = prod(float(side) if type(side) is int else None for side in entry["shape"])
        entry["data_offsets"] = [end, end := end + int(size) * np.dtype(DTYPES[entry["dtype"]]).itemsize]


def _data_size(header):
    try:
        ends = [entry["data_offsets"][1] for name, entry in json.loads(header).items() if name != "__metadata__"]
        return min(max(int(max(ends)), 0), LARGEST)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return 0
