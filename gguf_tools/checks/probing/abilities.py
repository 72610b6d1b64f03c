"""What a runtime can load, whatever the architecture. Each is tried on a small Llama."""

import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.probing.specimen import Tensor, floats
from gguf_tools.checks.probing.trial import ROUNDING, Trial, distance
from gguf_tools.gguf_file import Entry
from gguf_tools.output_types import OUTPUT_TYPES
from gguf_tools.targets.builds import CACHE_SCALES, NEWER_TYPES, WEIGHT_ONLY_MARKER

TYPES = (*(name for name in OUTPUT_TYPES if name != "F32"), "MXFP4", "F8_E4M3")  # the last two are only ever kept
SUBJECT = "blk.0.ffn_down.weight"


def loaded_types(trial: Trial) -> dict[str, bool]:
    return {name: _loads(trial, ggml.TYPES[name]) for name in TYPES}


def other_features(trial: Trial) -> set[str]:
    features = set()
    scales = {
        name: floats(name, np.array([2], np.float32)) for name in ("blk.0.attn_k.k_scale", "blk.0.attn_v.v_scale")
    }
    if distance(trial.logits(scales), trial.plain) < ROUNDING:
        features.add(CACHE_SCALES)
    # Only a build that reads the marker minds that half of it is missing.
    if trial.logits({}, {"general.tensor_extra.name": [SUBJECT]}) is None:
        features.add(WEIGHT_ONLY_MARKER)
    return features


def _loads(trial: Trial, kind: ggml.TensorType) -> bool:
    if kind.name in NEWER_TYPES:  # a fork may have given its number to another type, so the values must be right too
        return distance(trial.logits({SUBJECT: trial.specimen.matrix(SUBJECT, kind)}), trial.plain) < ROUNDING
    entry = Entry(SUBJECT, trial.specimen.tensors[SUBJECT].entry.shape, kind)
    return distance(trial.logits({SUBJECT: Tensor(entry, np.zeros(entry.nbytes, np.uint8))}), trial.plain) < np.inf
