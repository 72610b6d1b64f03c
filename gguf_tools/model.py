"""A model in llama.cpp's terms, before any type is chosen."""

from dataclasses import dataclass, field

from gguf_tools.ggml import TensorType
from gguf_tools.gguf_file import Metadata
from gguf_tools.weights import Weight


@dataclass
class Model:
    architecture: str  # general.architecture
    metadata: Metadata
    slots: dict[str, Weight]  # by GGUF tensor name
    vocabulary_size: int
    runtime: str | None = (
        None  # the program that loads it, if not llama.cpp; it gets ordinary types and no side tensors
    )
    allowed_types: dict[str, tuple[TensorType, ...]] = field(default_factory=dict)  # by slot; the last is the fallback
    from_gguf: bool = False  # then a tensor keeps its type and bytes, unless its scale or the options say otherwise
    dropped: dict[str, list[str]] = field(default_factory=dict)  # names by reason
    warnings: list[str] = field(default_factory=list)
