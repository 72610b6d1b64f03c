"""Checkpoints of random numbers in real layouts, good for timing only."""

import json
import shutil
from functools import cache
from itertools import islice, product
from math import prod
from pathlib import Path
from string import ascii_lowercase

import ml_dtypes
import numpy as np
from huggingface_hub import snapshot_download

from gguf_tools.architectures import find_family, source_shapes
from gguf_tools.storage import DTYPES, Settings

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POOL = 1 << 22

QWEN3_8B = {
    **{"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "torch_dtype": "bfloat16", "hidden_act": "silu"},
    **{"hidden_size": 4096, "intermediate_size": 12288, "vocab_size": 49152, "tie_word_embeddings": False},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 40960},
    **{"rms_norm_eps": 1e-6, "rope_theta": 1e6, "bos_token_id": 1, "eos_token_id": 2},
}
QWEN3_30B = QWEN3_8B | {
    **{"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "hidden_size": 2048},
    **{"intermediate_size": 6144, "num_key_value_heads": 4, "moe_intermediate_size": 768},
    **{"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
}
SHAPES = {
    "dense": QWEN3_8B,
    "moe": QWEN3_30B,
    # As many experts as DeepSeek V3, and as large.
    "giant": QWEN3_30B | {"hidden_size": 7168, "moe_intermediate_size": 2048, "num_experts": 256},
    # Its embedding is one tensor of 4 GB.
    "wide": QWEN3_8B
    | {"hidden_size": 40960, "intermediate_size": 256, "num_attention_heads": 8, "tie_word_embeddings": True},
    "narrow": QWEN3_8B
    | {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8, "tie_word_embeddings": True},
    "tiny": QWEN3_8B | {"hidden_size": 64, "intermediate_size": 64, "tie_word_embeddings": True},
}
FP8_CONFIG = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
NVFP4_CONFIG = {
    "producer": {"name": "modelopt", "version": "0.33.0"},
    "quantization": {
        "quant_algo": "NVFP4",
        "kv_cache_quant_algo": None,
        "group_size": 16,
        "exclude_modules": ["lm_head"],
    },
}


@cache
def smol():
    return snapshot_download(SMOL, allow_patterns=["*.json", "README.md", "model.safetensors"], ignore_patterns=["*/*"])


def make(folder, scheme, shape, layers, *, shards=None, hollow=False, vocabulary=None):
    """A hollow checkpoint is sparse files of zeros. `vocabulary` gives it a made-up tokenizer of that size."""
    folder = Path(folder)
    config = SHAPES[shape] | {"num_hidden_layers": layers} | ({"vocab_size": vocabulary} if vocabulary else {})
    settings = Settings(config, "config.json")
    weights = [_stored(scheme, *item) for item in source_shapes(find_family(settings), settings).items()]
    pools, count, homes = None if hollow else _pools(), shards or layers + 1, {}
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        own = weights[index * len(weights) // count : (index + 1) * len(weights) // count]
        name, tensors = f"model-{index + 1:05}-of-{count:05}.safetensors", [tensor for group in own for tensor in group]
        _write_shard(folder / name, tensors, pools)
        homes |= {tensor[0]: name for tensor in tensors}

    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copyfile(Path(smol(), name), folder / name)
    if vocabulary:
        _grow_vocabulary(folder / "tokenizer.json", vocabulary)
    if scheme == "nvfp4":
        (folder / "hf_quant_config.json").write_text(json.dumps(NVFP4_CONFIG))
    (folder / "config.json").write_text(
        json.dumps(config | ({"quantization_config": FP8_CONFIG} if scheme == "fp8block" else {}))
    )


def _stored(scheme, name, shape):
    """Each tensor's name, type, shape, and the pool that its numbers come from."""
    if scheme == "bf16" or not name.endswith("_proj.weight"):
        return [(name, "BF16", shape, "weights")]
    rows, columns = shape
    if scheme == "fp8block":
        return [(name, "F8_E4M3", shape, "fp8"), (f"{name}_scale_inv", "F32", (rows // 128, columns // 128), "scales")]
    return [
        (name.replace("weight", "input_scale"), "F32", (), "scales"),
        (name, "U8", (rows, columns // 2), "nibbles"),
        (f"{name}_scale", "F8_E4M3", (rows, columns // 16), "block scales"),
        (f"{name}_scale_2", "F32", (), "scales"),
    ]


def _pools():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(POOL, np.float32)
    return {
        "weights": (normal * 0.02).astype(ml_dtypes.bfloat16).tobytes(),
        "fp8": (normal * 80).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).tobytes(),
        "nibbles": rng.bytes(POOL),
        "block scales": rng.integers(0x58, 0x7E, POOL, np.uint8).tobytes(),
        "scales": rng.uniform(1e-4, 3e-4, POOL).astype(np.float32).tobytes(),
    }


def _write_shard(path, tensors, pools):
    # As safetensors does: the widest types first, which puts a shard's scalar scales side by side.
    tensors = sorted(tensors, key=lambda tensor: -DTYPES[tensor[1]].itemsize)
    header, end = {}, 0
    for name, dtype, shape, _ in tensors:
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [end, end := end + prod(shape) * DTYPES[dtype].itemsize],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for number, (name, *_, pool) in enumerate(tensors if pools else ()):
            start, stop = header[name]["data_offsets"]
            numbers = memoryview(pools[pool])[4 * number :]
            for offset in range(start, stop, len(numbers)):
                file.write(numbers[: stop - offset])
        file.truncate(8 + len(text) + end)


def _grow_vocabulary(path, size):
    """Adds words with two merges each, as in Gemma's 262k vocabulary."""
    tokenizer = json.loads(path.read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    merges[:] = [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
    words = ("".join(letters) for length in range(2, 6) for letters in product(ascii_lowercase, repeat=length))
    for word in islice((word for word in words if word not in vocabulary), size - len(vocabulary)):
        vocabulary[word] = len(vocabulary)
        merges += [word[0], word[1:]], [word[:-1], word[-1]]
    path.write_text(json.dumps(tokenizer, indent=2, ensure_ascii=False), encoding="utf-8")
