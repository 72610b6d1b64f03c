"""What a file should hold: by its checkpoint or the GGUF that it was repaired from, and by the options given."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gguf_tools.architectures.scope import stand_in
from gguf_tools.checks.contents import is_adapter_file
from gguf_tools.checks.verification.metadata import SourceTokenizer, load_tokenizer
from gguf_tools.checks.verification.planes import decoded, file_weights
from gguf_tools.checks.verification.schemes import reread
from gguf_tools.errors import OptionError
from gguf_tools.findings import Fault
from gguf_tools.gguf_file import Header
from gguf_tools.model import PROJECTOR, Fallback, Model
from gguf_tools.options import Choices, PathLike, Reading, Writing
from gguf_tools.pipeline import read_source
from gguf_tools.planning import TypePolicy
from gguf_tools.planning.adapter import plan_adapter
from gguf_tools.planning.projector import projector_type_of, with_class_token
from gguf_tools.progress import Watch
from gguf_tools.sources import for_other_models, open_folder
from gguf_tools.sources.adapter import is_adapter, last_save
from gguf_tools.sources.gguf_files import names_gguf, open_gguf
from gguf_tools.sources.hub.fetching import download
from gguf_tools.sources.local import ADAPTER
from gguf_tools.targets.adapters import DIVIDED
from gguf_tools.targets.projectors import MOVED_CLASS_TOKEN
from gguf_tools.targets.releases import ALONE, NEWEST, is_built_in
from gguf_tools.weights.floats import Plain

TYPE_OPTIONS = ("outtype", "dequantize", "fp8_as_q8", "tensor_types")
UNCHECKED_OPTIONS = ("imatrix", "metadata", "model_name", "split_max_size", "split_max_tensors", "tensor_first_split")
WEIGHTED = "quantize.imatrix.file"


@dataclass(frozen=True)
class Reference:
    label: str
    model: Model
    tokenizer: SourceTokenizer | None = None

    @property
    def shared(self) -> list[str]:
        """The weights in a scheme that only the writer's code reads."""
        return [
            name
            for name, weight in self.model.slots.items()
            if any(type(piece.matrix.encoding) is not Plain and not decoded(piece.matrix) for piece in weight.pieces)
        ]


def as_the_file_implies(source: PathLike, choices: Choices, file: Header) -> Choices:
    """A whole model that was made from an adapter is a merge."""
    if is_adapter_file(file) or not isinstance(source, str | os.PathLike) or names_gguf(source, choices.reading.hub):
        return choices
    was_merged = "gguf_tools.merged" in file.metadata and not choices.reading.adapters
    folder = last_save(open_folder(source, True, choices.reading.hub))
    merges = is_adapter(folder) or (was_merged and ADAPTER in folder)
    return choices._replace(reading=replace(choices.reading, merge=merges))


def read_reference(source: PathLike, choices: Choices, file: Header, watch: Watch) -> Reference:
    reading = choices.reading
    if is_adapter_file(file) and not names_gguf(source, reading.hub):
        return _adapter_reference(source, choices, file)
    if file.architecture == PROJECTOR:
        return _projector_reference(source, reading, file, watch)
    reading = replace(reading, with_towers=False)
    has_mtp = reading.mtp and f"{file.architecture}.nextn_predict_layers" in file.metadata
    if names_gguf(source, reading.hub):
        # The options apply as they would in converting, but the values are read with none of that code.
        header, model = _read_gguf(source, replace(reading, mtp=has_mtp), watch)
        stems = {name.rpartition(".")[0] for name in model.slots}
        kept = {name: weight for name, weight in file_weights(header).items() if name.rpartition(".")[0] in stems}
        return Reference(header.label, _laid_out_like(replace(model, slots=kept), file))
    has_mtp &= any(".nextn." in name for name in file.tensors)
    opened = read_source(source, replace(reading, mtp=has_mtp), reread)
    download(opened.downloads(), Watch(cancel=watch.cancel))
    elsewhere, hub = reading.tokenizer, for_other_models(reading.hub)
    tokenizer = load_tokenizer(open_folder(elsewhere, reading.stream, hub) if elsewhere else opened.folder)
    return Reference(opened.folder.label, _laid_out_like(opened.model, file), tokenizer)


def _read_gguf(source: PathLike, reading: Reading, watch: Watch) -> tuple[Header, Model]:
    file = open_gguf(source, reading.stream, reading.hub)
    opened = read_source(file, reading)
    download(opened.downloads(), Watch(cancel=watch.cancel))
    return file.header, opened.model


def _adapter_reference(source: PathLike, choices: Choices, file: Header) -> Reference:
    """For the target that it was made for. Other converters leave B as it is stored, and give an alpha."""
    opened, target = read_source(source, choices.reading), choices.writing.target or file.get("gguf_tools.target")
    if not opened.base:
        raise OptionError(
            f"{file.label}: is an adapter's file, but {source} is no adapter. Give the one that it is from."
        )
    if not choices.writing.target and not (isinstance(target, str) and is_built_in(target)):
        target = [*ALONE][-1] if DIVIDED in file.metadata else NEWEST
    plan, alpha = plan_adapter(opened.model, opened.base, Writing(target)), file.get("adapter.lora.alpha")
    slots = {tensor.name: tensor.weight for tensor in plan.tensors}
    if isinstance(alpha, float) and alpha:
        slots |= {name: up.times(up.shape[-1] / alpha) for name, up in slots.items() if name.endswith("lora_b")}
    metadata = {key: value for key, value in plan.metadata.items() if key.startswith("adapter.")}
    metadata |= {"adapter.lora.alpha": alpha} if isinstance(alpha, float) else {}
    return Reference(opened.folder.label, Model(plan.architecture, metadata, slots, 0))


def _projector_reference(source: PathLike, reading: Reading, file: Header, watch: Watch) -> Reference:
    if names_gguf(source, reading.hub):
        header, model = _read_gguf(source, Reading(stream=reading.stream, hub=reading.hub), watch)
        label, model = header.label, replace(model, slots=file_weights(header))
    else:
        opened = read_source(source, replace(reading, with_towers=True, only_mmproj=True, chat_template=None), reread)
        download(opened.downloads(), Watch(cancel=watch.cancel))
        label, model = opened.folder.label, opened.model
    return Reference(label, with_class_token(model, last=MOVED_CLASS_TOKEN in file.metadata))


def _laid_out_like(model: Model, file: Header) -> Model:
    def is_in_file(layout: Fallback) -> bool:
        """Pairing joins and splits tensors by itself."""
        is_without = (layout.removed - layout.metadata.keys()).isdisjoint([*file.tensors, *file.metadata])
        return not layout.slots and is_without and layout.metadata.keys() <= file.metadata.keys()

    return model.falling_back(filter(is_in_file, model.fallbacks()))


def type_faults(source: PathLike, choices: Choices, header: Header, target: PathLike) -> Iterator[Fault]:
    """Without any option about types, each tensor may have any. `target` counts unless the user gave one."""
    if header.architecture == PROJECTOR:
        yield from _projector_type_faults(choices.writing, header)
    elif not choices.given.isdisjoint(TYPE_OPTIONS):
        yield from _type_faults(source, choices, header, target)


def _projector_type_faults(writing: Writing, header: Header) -> Iterator[Fault]:
    for name, found in header.tensors.items() if writing.mmproj_type != "auto" else ():
        if found.type != (kind := projector_type_of(name, stand_in(name, found.shape), writing.mmproj_type)):
            yield Fault(name, "wrong type", f"is {found.type}, but these options give {kind}")


def _type_faults(source: PathLike, choices: Choices, header: Header, target: PathLike) -> Iterator[Fault]:
    policy = TypePolicy.read(replace(choices.writing, target=choices.writing.target or target))
    for tensor in read_source(source, choices.reading, with_tokenizer=False).plans(policy).main.tensors:
        found = header.tensors.get(tensor.name)
        # An importance matrix changes this one choice, and need not be given again.
        is_excused = found and WEIGHTED in header.metadata and (tensor.type.name, found.type.name) == ("Q4_0", "Q4_1")
        if found and found.type != tensor.type and not is_excused:
            yield Fault(tensor.name, "wrong type", f"is {found.type}, but these options give {tensor.type}")


def unchecked_notes(choices: Choices) -> Iterator[str]:
    if given := [key for key in UNCHECKED_OPTIONS if key in choices.given]:
        yield f"The file was not checked against {', '.join(given)}."
