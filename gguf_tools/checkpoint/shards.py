"""Which of a folder's files are the weights, and every tensor in them."""

import re
from collections.abc import Iterable

from gguf_tools import limits
from gguf_tools.checkpoint.safetensors import read_header
from gguf_tools.errors import ConversionError, Problems, SourceError, UnsupportedError
from gguf_tools.storage import Folder, Reader, StoredTensor

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
NUMBERED = re.compile(r"(.*-)(\d{1,9})(-of-(\d{1,9})\.safetensors)")
# Mistral's copy of the weights under its own names, adapters, and a trainer's state.
NOT_THE_MODEL = ("consolidated", "adapter_model", "optimizer")


def read_tensors(folder: Folder) -> dict[str, StoredTensor]:
    homes = _read_index(folder)
    shards = _choose_shards(folder, set(homes.values()))
    if shards != sorted(set(homes.values())):
        homes = {}
    if len(shards) > limits.SHARDS:
        raise SourceError(f"{folder.label}: has over {limits.SHARDS:,} shards, past the limit. Save it in larger ones.")

    tensors: dict[str, StoredTensor] = {}
    problems = Problems()
    with Reader() as reader:
        for shard in shards:
            try:
                if shard not in folder:
                    raise SourceError(f"{shard}: is missing from {folder.label}. Finish the download.")
                for tensor in read_header(folder.files[shard], reader):
                    first = tensors.setdefault(tensor.name, tensor)
                    if first is not tensor:
                        tensors[tensor.name] = _choose_copy(first, tensor, homes.get(tensor.name), folder, reader)
            except ConversionError as error:
                problems.add(error)
            if len(tensors) > limits.TENSORS:
                raise SourceError(
                    f"{folder.label}: has over {limits.TENSORS:,} tensors, past the limit. Check its files."
                )
    problems.raise_any()

    # The model's accounting misses any other tensor, but some scales are optional.
    for name in sorted(name for name in homes.keys() - tensors.keys() if "scale" in name):
        problems.add(
            SourceError(f"{name}: is in {INDEX} but in no shard. Download again, or delete an outdated index.")
        )
    problems.raise_any()
    return tensors


def _read_index(folder: Folder) -> dict[str, str]:
    """Each tensor's shard."""
    if INDEX not in folder:
        return {}
    homes = folder.read_table(INDEX).get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(shard, str) for shard in homes.values()):
        raise SourceError(f"{INDEX}: has no weight_map of tensors to files. Download it again, or delete it.")
    for shard in set(homes.values()):
        if re.search(r"[/\\]", shard.removeprefix("./")):
            raise SourceError(
                f"{INDEX}: names {shard}, which is not in its own folder. Move the file and correct the index."
            )
    return {name: shard.removeprefix("./") for name, shard in homes.items()}


def _choose_shards(folder: Folder, indexed: set[str]) -> list[str]:
    present = [name for name in folder.files if name.endswith(".safetensors") and not name.startswith(NOT_THE_MODEL)]
    if SINGLE in folder and SINGLE not in indexed:  # as transformers does
        shards = [SINGLE]
    elif indexed and (not present or any(name in folder for name in indexed)):
        shards = sorted(indexed)
    else:
        shards = _with_absent_siblings(present)
    if folder.chosen in present and folder.chosen not in shards:
        shards = _with_absent_siblings([folder.chosen])
    if not shards:
        raise _no_weights(folder)
    return shards


def _with_absent_siblings(names: Iterable[str]) -> list[str]:
    """Without an index, a name like model-00001-of-00004 still tells which others there must be."""
    shards = set(names)
    series = {(match[1], len(match[2]), match[3], int(match[4])) for match in map(NUMBERED.fullmatch, shards) if match}
    for start, digits, end, count in sorted(series):
        first = 0 if f"{start}{0:0{digits}}{end}" in shards else 1
        shards.update(
            f"{start}{number:0{digits}}{end}" for number in range(first, first + min(count, limits.SHARDS + 1))
        )
        if len(shards) > limits.SHARDS:
            break
    return sorted(shards)


def _choose_copy(
    first: StoredTensor, second: StoredTensor, home: str | None, folder: Folder, reader: Reader
) -> StoredTensor:
    if home is not None:
        return second if second.blob is folder.files.get(home) else first
    if not first.equals(second, reader):
        raise SourceError(
            f"{first.name}: differs between {first.blob.label} and {second.blob.label}. "
            "Remove the file that does not belong, or restore the index."
        )
    return first


def _no_weights(folder: Folder) -> ConversionError:
    if any(name.endswith((".bin", ".pt", ".pth")) for name in folder.files):
        return UnsupportedError(
            f"{folder.label}: has pickled weights but no safetensors. Save it again with transformers."
        )
    return SourceError(f"{folder.label}: has no .safetensors weights. Finish the download, or give another folder.")
