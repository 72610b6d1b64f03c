"""Holds the options against the model: one that cannot do what it says is refused, or at least pointed out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gguf_tools import ggml
from gguf_tools.errors import OptionError, SourceError, some_of
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.output_types import FROM_GGML, MIXES, OUTPUT_TYPES, SEARCHED
from gguf_tools.planning.imatrix import MAKE_IT
from gguf_tools.planning.mixes import EMBEDDINGS, HEAD
from gguf_tools.planning.tensor import Method, PlannedTensor
from gguf_tools.planning.types import TypePolicy, must_be_f32
from gguf_tools.storage.text import as_utf8
from gguf_tools.targets.builds import known_builds
from gguf_tools.targets.target import Target
from gguf_tools.weights.floats import Fp8, Plain
from gguf_tools.weights.indices import I32

USUALLY_UNMEASURED = (*EMBEDDINGS, HEAD)
MIXED_IN = ("Q5_0", "Q5_1", "Q5_K", "Q6_K", "Q8_0")  # for some slots and widths


def check_overrides(model: Model, policy: TypePolicy) -> None:
    for pattern, _ in policy.writing.tensor_types:
        if not any(re.search(pattern, name) and not must_be_f32(name, weight) for name, weight in model.slots.items()):
            raise OptionError(
                f"--tensor-type: {pattern} matches no tensor whose type can be chosen. "
                "It is searched for in GGUF names, such as blk.0.ffn_down.weight."
            )


def check_loadable(tensors: Sequence[PlannedTensor], target: Target, model: Model) -> None:
    for kind in dict.fromkeys(tensor.type for tensor in tensors if tensor.method is Method.ENCODED):
        if not target.why_not_load(kind):
            continue
        if runtime := model.traits.runtime:
            raise OptionError(f"{kind}: is a type that {runtime} cannot load. Choose q4_k_m or a larger one.")
        able = next(build.name for build in known_builds() if build.loads(kind))
        raise OptionError(
            f"{kind}: is a type that the target {target.name} cannot load. "
            f"Choose another, or give --target {able} if your llama.cpp is that new."
        )


def check_guided(tensors: Sequence[PlannedTensor], policy: TypePolicy) -> None:
    """The smallest codebooks are of no use without knowing which columns matter. llama-quantize refuses them too."""
    unguided = [
        tensor
        for tensor in tensors
        if _is_searched(tensor) and OUTPUT_TYPES[tensor.type.name].needs_imatrix
        if not tensor.importance and tensor.name not in USUALLY_UNMEASURED
    ]
    if not unguided:
        return
    name, kind = unguided[0].name, unguided[0].type
    if policy.imatrix is None:
        raise OptionError(
            f"{kind}: needs an importance matrix. Make one with `llama-imatrix -m MODEL.gguf -f TEXT -o imatrix.gguf`, "
            "from a q8_0 file of this model, and pass --imatrix imatrix.gguf."
        )
    raise OptionError(
        f"{policy.imatrix.file.label}: has no entry for {some_of([tensor.name for tensor in unguided])}, which {kind} "
        f"needs. Run llama-imatrix on more text, or give those another type: --tensor-type '{re.escape(name)}=q3_k'."
    )


def with_importance(tensors: list[PlannedTensor], policy: TypePolicy) -> list[PlannedTensor]:
    if (imatrix := policy.imatrix) is None:
        return tensors
    if imatrix.entries.keys().isdisjoint(tensor.name for tensor in tensors):
        raise SourceError(f"{imatrix.file.label}: has no entry for any tensor of this model. {MAKE_IT}")
    return [
        replace(tensor, importance=imatrix.entry(tensor.name, tensor.weight.shape)) if _is_searched(tensor) else tensor
        for tensor in tensors
    ]


def imatrix_keys(tensors: Sequence[PlannedTensor], policy: TypePolicy) -> Metadata:
    if policy.imatrix is None or not any(tensor.importance for tensor in tensors):
        return {}
    return {
        "quantize.imatrix.file": as_utf8(policy.imatrix.file.path.name),
        "quantize.imatrix.entries_count": len(policy.imatrix.entries),
    }


def unmet_requests(tensors: Sequence[PlannedTensor], policy: TypePolicy) -> Iterator[str]:
    searched = [tensor for tensor in tensors if _is_searched(tensor)]
    if policy.imatrix and not searched:
        yield "--imatrix changes nothing: it guides rounding to under 8 bits, and no tensor is rounded to that."
    unmeasured = [tensor.name for tensor in searched if not tensor.importance and tensor.name not in USUALLY_UNMEASURED]
    if policy.imatrix and unmeasured:
        yield f"The importance matrix has no entry for {some_of(unmeasured)}: their columns count alike."

    free = [tensor for tensor in tensors if tensor.type != I32 and not must_be_f32(tensor.name, tensor.weight)]
    if others := [t.name for t in free if policy.override(t.name) not in (None, t.type)]:
        yield f"--tensor-type names a type that the width or the slot rules out for {some_of(others)}."

    if policy.outtype == "nvfp4" and all(tensor.type != ggml.NVFP4 for tensor in tensors):
        yield "No tensor becomes NVFP4. The summary says why; a newer --target may help."
    if policy.outtype != "auto" and not policy.writing.dequantize:
        asked = {MIXES.get(policy.outtype, policy.outtype.upper()), *(MIXED_IN if policy.outtype in MIXES else ())}
        quantized = (t for t in free if not policy.override(t.name) and not isinstance(t.weight.encodings[0], Plain))
        if spared := sorted({t.type.name for t in quantized if t.method in (Method.KEPT, Method.CARRIED)} - asked):
            yield (
                f"Weights that are already quantized keep their codes, as {' and '.join(spared)}. "
                f"--dequantize would send them to {policy.outtype.upper()}."
            )

    encodings = {encoding for tensor in tensors for encoding in tensor.weight.encodings}
    if policy.writing.fp8_as_q8 and not any(isinstance(encoding, Fp8) for encoding in encodings):
        yield "--fp8-as-q8 changes nothing: no weight is FP8."
    if policy.writing.dequantize and all(isinstance(encoding, Plain) for encoding in encodings):
        yield "--dequantize changes nothing: no weight is quantized."
    if not tensors and policy.outtype != "auto":
        yield "--outtype changes nothing: the file has no tensors."


def _is_searched(tensor: PlannedTensor) -> bool:
    return tensor.method in (Method.ENCODED, Method.RESCALED) and tensor.type.name in (*SEARCHED, *FROM_GGML)
