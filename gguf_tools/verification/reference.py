"""What a file should hold, from a checkpoint or from the GGUF that it was repaired from."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_tools.checkpoint import open_folder
from gguf_tools.gguf_file import Header, is_gguf, read_file
from gguf_tools.model import Fallback, Model
from gguf_tools.options import Options, PathLike
from gguf_tools.pipeline import read_source
from gguf_tools.pipeline.fetching import Remote, download
from gguf_tools.progress import Watch
from gguf_tools.repair.layouts import older_layouts
from gguf_tools.verification.checkpoints import reread
from gguf_tools.verification.files import file_weights
from gguf_tools.verification.tokens import SourceTokenizer, load_tokenizer
from gguf_tools.verification.values import decoded
from gguf_tools.weights.floats import Plain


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
            if any(not isinstance(p.matrix.encoding, Plain) and not decoded(p.matrix) for p in weight.pieces)
        ]


def read_reference(source: PathLike, options: Options, file: Header, watch: Watch) -> Reference:
    """In the layout that `file` has, where a model has several."""

    def is_in_file(layout: Fallback) -> bool:
        """Pairing joins and splits tensors by itself."""
        return (
            not layout.slots
            and layout.removed.isdisjoint(file.tensors)
            and layout.metadata.keys() <= file.metadata.keys()
        )

    has_mtp = f"{file.architecture}.nextn_predict_layers" in file.metadata
    options = {**options, "mtp": options.get("mtp", True) and has_mtp}
    if isinstance(source, str | os.PathLike) and is_gguf(Path(source)):
        header = read_file(Path(source))
        weights = file_weights(header)
        # The options apply as they would in converting, but the values are read with none of that code.
        model = read_source(source, options).model
        layouts = list(older_layouts(header, weights))
        stems = {name.rpartition(".")[0] for name in model.slots}
        kept = {name: weight for name, weight in weights.items() if name.rpartition(".")[0] in stems}
        return Reference(header.label, replace(model, slots=kept, fallbacks=layouts).falling_back(is_in_file))

    options["mtp"] &= any(".nextn." in name for name in file.tensors)
    opened = read_source(source, options, reread)
    remote = (shard for shard in opened.shards if isinstance(shard, Remote) and shard not in opened.unused)
    if missing := [shard for shard in remote if shard.keep and not shard.local]:
        download(missing, Watch(cancel=watch.cancel))
    elsewhere = options.get("tokenizer")
    tokenizer = load_tokenizer(open_folder(elsewhere, options.get("stream", False)) if elsewhere else opened.folder)
    return Reference(opened.folder.label, opened.model.falling_back(is_in_file), tokenizer)
