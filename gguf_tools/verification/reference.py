"""What a file should hold, from a checkpoint or from the GGUF that it was repaired from."""

from dataclasses import dataclass
from pathlib import Path

from gguf_tools.checkpoint import local_folder
from gguf_tools.gguf_file import Header, Metadata, is_gguf, read_file
from gguf_tools.options import Options, PathLike
from gguf_tools.pipeline import read_source
from gguf_tools.verification.checkpoints import reread
from gguf_tools.verification.files import file_weights
from gguf_tools.verification.tokens import SourceTokenizer, load_tokenizer
from gguf_tools.verification.values import decoded
from gguf_tools.weights import Weight
from gguf_tools.weights.floats import Plain


@dataclass(frozen=True)
class Reference:
    label: str
    architecture: str
    metadata: Metadata
    weights: dict[str, Weight]
    tokenizer: SourceTokenizer | None = None
    other_runtime: str | None = None  # the program that loads it, if not llama.cpp

    @property
    def shared(self) -> list[str]:
        """The weights in a scheme that only the writer's code reads."""
        return [
            name
            for name, weight in self.weights.items()
            if any(not isinstance(p.matrix.encoding, Plain) and not decoded(p.matrix) for p in weight.pieces)
        ]


def read_reference(source: PathLike, options: Options, file: Header) -> Reference:
    """In the layout that `file` has, where a model has several."""
    if is_gguf(Path(source)):
        header = read_file(Path(source))
        return Reference(header.label, header.architecture, dict(header.metadata), file_weights(header))

    has_mtp = any(".nextn." in name for name in file.tensors)
    opened = read_source(source, {**options, "mtp": has_mtp}, reread)
    model = opened.model.falling_back(lambda fallback: fallback.removed.isdisjoint(file.tensors))
    elsewhere = options.get("tokenizer")
    tokenizer = load_tokenizer(local_folder(Path(elsewhere)) if elsewhere else opened.folder)
    return Reference(opened.folder.label, model.architecture, model.metadata, model.slots, tokenizer, model.runtime)
