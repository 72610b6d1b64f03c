"""Edits a checkpoint's raw tensors, and keeps each in its shard."""

import json
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

INDEX = "model.safetensors.index.json"
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "U32": "<u4", "U8": "u1"}


class Tensor(NamedTuple):
    dtype: str
    shape: list
    data: bytes
    shard: str = ""  # empty: the folder's last shard


def tensor(dtype, values, shard=""):
    values = np.asarray(values, DTYPES[dtype])
    return Tensor(dtype, list(values.shape), values.tobytes(), shard)


def read_shard(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)
    return {
        name: Tensor(
            e["dtype"], e["shape"], raw[start + e["data_offsets"][0] : start + e["data_offsets"][1]], path.name
        )
        for name, e in header.items()
    }


def write_shard(path, tensors, misalign=0, origin="pt", **notes):
    header, offset = {"__metadata__": {"format": origin, **notes}}, 0
    for name, t in tensors.items():
        header[name] = {"dtype": t.dtype, "shape": t.shape, "data_offsets": [offset, offset + len(t.data)]}
        offset += len(t.data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalign)
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *(t.data for t in tensors.values())]))


def shards(folder):
    return sorted(folder.glob("*.safetensors"))


def read_tensors(folder):
    return {name: t for path in shards(folder) for name, t in read_shard(path).items()}


@contextmanager
def edit_tensors(folder):
    """Yields every tensor by name, then rewrites the shards and an index that agrees with them."""
    old, tensors = shards(folder), read_tensors(folder)
    yield tensors
    homes = {name: t.shard or old[-1].name for name, t in tensors.items()}
    for path in old:
        path.unlink()
    for shard in set(homes.values()):
        write_shard(folder / shard, {name: t for name, t in tensors.items() if homes[name] == shard})
    remove(folder, INDEX)
    if set(homes.values()) != {"model.safetensors"}:
        with edit(folder, INDEX) as index:
            index.update(metadata={"total_size": sum(len(t.data) for t in tensors.values())}, weight_map=homes)


@contextmanager
def edit(folder, name="config.json"):
    path = folder / name
    content = json.loads(path.read_bytes()) if path.exists() else {}
    yield content
    path.write_bytes(json.dumps(content, indent=2, ensure_ascii=False).encode())


def remove(folder, *patterns):
    for pattern in patterns:
        for path in folder.glob(pattern):
            path.unlink()


def rename_tensors(folder, rename):
    with edit_tensors(folder) as tensors:
        for name in list(tensors):
            tensors[rename(name)] = tensors.pop(name)


def change_tensors(folder, suffixes, change):
    with edit_tensors(folder) as tensors:
        names = [name for name in tensors if name.endswith(suffixes)]
        assert names, suffixes
        tensors.update({name: change(tensors[name]) for name in names})


def drop_tensors(folder, part):
    with edit_tensors(folder) as tensors:
        names = [name for name in tensors if part in name]
        assert names, part
        for name in names:
            del tensors[name]


def filled(value):
    return lambda t: tensor("F32", np.full(t.shape, value), t.shard)


def unsigned(t, kind="u1"):
    return np.frombuffer(t.data, kind).reshape(t.shape)
