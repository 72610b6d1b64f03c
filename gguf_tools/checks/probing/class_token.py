"""Finds out where a runtime's libmtmd puts InternVL's class token."""

import numpy as np

from gguf_tools.architectures import find_family
from gguf_tools.checks.probing.runtime import RefusedError, Runtime
from gguf_tools.checks.probing.specimen import ScratchFile, Specimen, floats, tiny_model, vocabulary
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.targets.projectors import CLASS_TOKEN_FIRST, CLASS_TOKEN_LAST

SIDE, WIDTH = 4, 32  # of the picture, in pixels that are each a patch; and of the tower


def class_token_features(runtime: Runtime) -> set[str]:
    """Only the first row of the position table differs from the others. If that shows, a patch has got it."""
    text = Specimen(tiny_model(find_family(Settings({"model_type": "llama"}, ""))))
    text_file, projector_file = (ScratchFile(runtime.folder / name) for name in ("text.gguf", "mmproj.gguf"))
    text_file.write(text.metadata | vocabulary(text.model.vocabulary_size, ["<img>", "</img>"]), text.tensors.values())
    rows, normal = text.model.count("embedding_length"), np.random.default_rng(0).normal
    shapes: dict[str, int | tuple[int, int]] = {
        "0.weight": WIDTH,
        "0.bias": WIDTH,
        "1.weight": (rows, WIDTH),
        "1.bias": rows,
    }
    shapes |= {"3.weight": (rows, rows), "3.bias": rows}
    tensors = {f"mm.model.mlp.{name}": normal(size=shape) for name, shape in shapes.items()} | {
        "v.class_embd": np.zeros(WIDTH),
        "v.patch_embd.weight": np.zeros((WIDTH, 3, 1, 1)),
        "v.position_embd.weight": normal(size=(2, WIDTH)).repeat([1, SIDE * SIDE], axis=0),
    }
    projector_file.write(_keys(rows), [floats(name, values) for name, values in tensors.items()])
    try:
        seen = runtime.see(text_file.path, projector_file.path, SIDE, 2 * rows)
    except RefusedError:
        return set()
    return {CLASS_TOKEN_FIRST if np.allclose(seen[:rows], seen[rows:], atol=0.1) else CLASS_TOKEN_LAST}


def _keys(rows: int) -> Metadata:
    vision: Metadata = {
        **{"image_size": SIDE, "patch_size": 1, "image_mean": [0.0] * 3, "image_std": [1.0] * 3},
        **{"embedding_length": WIDTH, "feed_forward_length": WIDTH, "projection_dim": rows, "block_count": 0},
        **{"attention.head_count": 1, "attention.layer_norm_epsilon": 1e-6, "projector.scale_factor": 1},
    }
    return {
        **{"general.architecture": "clip", "clip.has_vision_encoder": True, "clip.projector_type": "internvl"},
        **{f"clip.vision.{key}": value for key, value in vision.items()},
    }
