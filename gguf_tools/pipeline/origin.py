"""What a source and the options stand for: a checkpoint, with any adapters; or an adapter, with its base."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gguf_tools.errors import OptionError
from gguf_tools.options import InMemory, PathLike, Reading
from gguf_tools.sources import for_other_models, memory_tensors, open_folder
from gguf_tools.sources.adapter import (
    Adapter,
    bitsandbytes_refusal,
    is_adapter,
    last_save,
    named_base,
    open_adapter,
    split_peft_model,
)
from gguf_tools.sources.gguf_files import GgufFile, names_gguf, open_gguf
from gguf_tools.sources.local import ADAPTER
from gguf_tools.storage import Blob, Folder, StoredTensor


@dataclass(frozen=True)
class Origin:
    folder: Folder  # the checkpoint's, or else just the name of `file`
    in_memory: dict[str, StoredTensor] | None = None
    file: GgufFile | None = None  # a base that is a GGUF file
    adapters: Sequence[Adapter] = ()
    stays_apart: bool = False  # the one adapter is wanted as a file of its own

    @property
    def adapter_files(self) -> tuple[Blob, ...]:
        return tuple({tensor.blob: None for adapter in self.adapters for tensor in adapter.tensors.values()})


def find_origin(source: PathLike | InMemory, reading: Reading) -> Origin:
    folder = last_save(open_folder(source, reading.stream, reading.hub))
    merges = reading.merge or bool(reading.adapters)
    if isinstance(source, InMemory):
        origin = Origin(folder, None if reading.vocab_only else memory_tensors(source))
        if origin.in_memory and hasattr(source.weights, "peft_config"):
            adapter, tensors = split_peft_model(source, folder, origin.in_memory)
            origin = _on_base(adapter, reading, merges) if reading.base else Origin(folder, tensors, adapters=[adapter])
    elif is_adapter(folder) or (ADAPTER in folder and reading.base):
        origin = _on_base(open_adapter(folder), reading, merges)
    else:
        origin = Origin(folder, adapters=[open_adapter(folder)] if ADAPTER in folder and reading.merge else [])
    if reading.base and not origin.adapters:
        raise OptionError(f"--base: is for an adapter, but {folder.label} has no {ADAPTER}. Leave it out.")
    stream, hub = reading.stream, for_other_models(reading.hub)
    others = [open_adapter(last_save(open_folder(path, stream, hub)), share) for path, share in reading.adapters]
    origin = replace(origin, adapters=[*origin.adapters, *others], stays_apart=bool(origin.adapters) and not merges)
    if reading.merge and not origin.adapters:
        raise OptionError("--merge: has no adapter to merge. Give one as the source, or with --adapter.")
    if reading.vocab_only and origin.adapters:
        raise OptionError("--vocab-only: reads no weights, and so no adapter. Give the base, and --tokenizer.")
    return origin


def _on_base(adapter: Adapter, reading: Reading, merges: bool) -> Origin:
    stream = reading.stream or not merges  # for an adapter's file, only headers are read
    hub = for_other_models(reading.hub)
    if reading.base and names_gguf(reading.base, hub):
        if merges:
            raise OptionError(
                "--base: is a GGUF file, but a merge takes the base's checkpoint. Give a folder or a hub id."
            )
        file = open_gguf(reading.base, stream, hub)
        return Origin(Folder(file.folder.label, file.name, {}), file=file, adapters=[adapter])
    base = open_folder(reading.base, stream, hub) if reading.base else named_base(adapter, stream, hub)
    if base.read_settings("config.json").section("quantization_config").values.get("quant_method") == "bitsandbytes":
        raise bitsandbytes_refusal(base.repo or base.label)
    return Origin(base, adapters=[adapter])
