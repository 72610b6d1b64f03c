"""Which of a folder's files are the weights, and every tensor in them."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from gguf_tools import limits
from gguf_tools.errors import ConversionError, Problems, SourceError, UnsupportedError
from gguf_tools.sources.consolidated import STEM, is_consolidated
from gguf_tools.sources.memory import need_torch
from gguf_tools.sources.safetensors import Shard, read_header, too_many_tensors
from gguf_tools.storage import Blob, Folder, LocalFile, Reader, Settings, StoredTensor

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLED, PICKLED_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"
NUMBERED = re.compile(r"(.*-)(\d{1,9})(-of-(\d{1,9})\.(?:safetensors|bin))")
# Mistral's copy of the weights under its own names, adapters, and a trainer's state.
NOT_THE_MODEL = ("consolidated", "adapter_model", "optimizer")


class Format(NamedTuple):
    single: str  # the name of a file that holds all the weights
    index_file: str
    present: list[str]
    read: Callable[[Blob, Reader], Shard]


def read_tensors(folder: Folder) -> tuple[dict[str, StoredTensor], list[Settings]]:
    """Also returns the notes in each file's header."""
    single, index, present, read = _find_format(folder)
    homes = _read_index(folder, index)
    indexed = set(homes.values())
    shards = _choose_shards(folder, single, present, indexed)
    if shards != sorted(indexed):
        homes = {}
    if len(shards) > limits.SHARDS:
        raise SourceError(f"{folder.label}: has over {limits.SHARDS:,} shards, past the limit. Save it in larger ones.")

    tensors: dict[str, StoredTensor] = {}
    notes, problems = [], Problems()
    with Reader() as reader:
        if too_many_tensors((file for file in map(folder.files.get, shards) if isinstance(file, LocalFile)), reader):
            raise _too_many(folder)
        for shard in shards:
            try:
                if shard not in folder:
                    raise SourceError(
                        f"{shard}: is missing from {folder.label}. Finish the download.", code="not_found"
                    )
                content = read(folder.files[shard], reader)
                notes.append(content.notes)
                for tensor in content.tensors:
                    first = tensors.setdefault(tensor.name, tensor)
                    if first is not tensor:
                        tensors[tensor.name] = _choose_copy(first, tensor, homes.get(tensor.name), folder, reader)
            except ConversionError as error:
                problems.add(error)
            if len(tensors) > limits.TENSORS:
                raise _too_many(folder)
        problems.raise_any()
        if shards == [single] and folder.chosen != single:
            for name in sorted(name for name in present if name != single and (name in indexed or _is_numbered(name))):
                _check_is_same_save(tensors, single, name, partial(read, folder.files[name], reader), reader)

    # The model's accounting misses any other tensor, but some scales are optional.
    for name in sorted(name for name in homes.keys() - tensors.keys() if "scale" in name):
        problems.add(
            SourceError(f"{name}: is in {index} but in no shard. Download again, or delete an outdated index.")
        )
    problems.raise_any()
    return tensors, notes


def _is_numbered(name: str) -> bool:
    return name.startswith(("model", "pytorch_model")) and bool(NUMBERED.fullmatch(name))


def _check_is_same_save(
    tensors: dict[str, StoredTensor], single: str, shard: str, read: Callable[[], Shard], reader: Reader
) -> None:
    """Saving in shards leaves an earlier single file in place, and the other way round. Nothing says which is meant."""
    try:
        others = sorted(read().tensors, key=lambda tensor: tensor.nbytes)
    except SourceError as error:  # such as a pointer that was never fetched
        if error.retryable:
            raise
        return
    if not all(other.name in tensors and other.equals(tensors[other.name], reader) for other in others):
        raise SourceError(
            f"{single}: and {shard} beside it are of different saves. Remove the outdated files, or give the path of "
            "the file that you mean."
        )


def _too_many(folder: Folder) -> SourceError:
    return SourceError(f"{folder.label}: has over {limits.TENSORS:,} tensors, past the limit. Check its files.")


def has_weights(folder: Folder) -> bool:
    """Of a whole model."""
    return is_consolidated(folder) or any(
        (name.endswith(".safetensors") and not name.startswith(NOT_THE_MODEL)) or name.startswith("pytorch_model")
        for name in folder.files
    )


def _find_format(folder: Folder) -> Format:
    if is_consolidated(folder):
        present = [name for name in folder.files if name.startswith(STEM) and name.endswith(".safetensors")]
        return Format(f"{STEM}.safetensors", f"{STEM}.safetensors.index.json", present, read_header)
    own = (name for name in folder.files if "/" not in name and not name.startswith(NOT_THE_MODEL))
    present = [name for name in own if name.endswith(".safetensors")]
    pickled = [name for name in folder.files if name.startswith("pytorch_model") and name.endswith(".bin")]
    if present or not (pickled or PICKLED_INDEX in folder):
        return Format(SINGLE, INDEX, present, read_header)
    need_torch(folder.label)
    from gguf_tools.sources.pickled import read_pickled

    return Format(PICKLED, PICKLED_INDEX, pickled, read_pickled)


def _read_index(folder: Folder, index: str) -> dict[str, str]:
    """Each tensor's shard."""
    if index not in folder:
        return {}
    homes = folder.read_table(index).get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(shard, str) for shard in homes.values()):
        raise SourceError(f"{index}: has no weight_map of tensors to files. Download it again, or delete it.")
    for shard in set(homes.values()):
        if re.search(r"[/\\]", shard.removeprefix("./")):
            raise SourceError(
                f"{index}: names {shard}, which is not in its own folder. Move the file and correct the index."
            )
    return {name: shard.removeprefix("./") for name, shard in homes.items()}


def _choose_shards(folder: Folder, single: str, present: list[str], indexed: set[str]) -> list[str]:
    if single in folder and single not in indexed and folder.chosen not in (*indexed, INDEX):
        shards = [single]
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
            f"{folder.label}: has pickled files, but neither safetensors weights nor a {PICKLED}. "
            "Finish the download, or save the model again with transformers."
        )
    return SourceError(
        f"{folder.label}: has no .safetensors weights. Finish the download, or give another folder.", code="not_found"
    )
