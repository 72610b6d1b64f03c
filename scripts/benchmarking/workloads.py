"""Checkpoints of random numbers in real layouts, good for timing only."""

import json
import shutil
from functools import cache
from itertools import islice, product
from math import prod
from pathlib import Path
from string import ascii_lowercase

from huggingface_hub import snapshot_download

from benchmarking import layouts
from gguf_tools.architectures import find_family, source_shapes
from gguf_tools.storage import DTYPES, Settings

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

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
GPT_OSS_20B = QWEN3_8B | {
    **{"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "hidden_size": 2880, "intermediate_size": 2880},
    **{"num_attention_heads": 64, "head_dim": 64, "attention_bias": True, "sliding_window": 128},
    **{"num_local_experts": 32, "num_experts_per_tok": 4},
}
SHAPES = {
    "dense": QWEN3_8B,
    # Its queries and keys change their order of rows.
    "llama": QWEN3_8B | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
    "moe": QWEN3_30B,
    "gpt-oss": GPT_OSS_20B,
    # As many experts as DeepSeek V3, and as large.
    "giant": QWEN3_30B | {"hidden_size": 7168, "moe_intermediate_size": 2048, "num_experts": 256},
    # Its embedding is one tensor of 4 GB.
    "wide": QWEN3_8B
    | {"hidden_size": 40960, "intermediate_size": 256, "num_attention_heads": 8, "tie_word_embeddings": True},
    "narrow": QWEN3_8B
    | {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8, "tie_word_embeddings": True},
    "tiny": QWEN3_8B | {"hidden_size": 64, "intermediate_size": 64, "tie_word_embeddings": True},
}


@cache
def smol():
    return snapshot_download(SMOL, allow_patterns=["*.json", "README.md", "model.safetensors"], ignore_patterns=["*/*"])


def make(folder, scheme, shape, layers, *, shards=None, hollow=False, vocabulary=None):
    """A hollow checkpoint is sparse files of zeros. `vocabulary` gives it a made-up tokenizer of that size."""
    folder, scheme = Path(folder), layouts.SCHEMES[scheme]
    config = SHAPES[shape] | {"num_hidden_layers": layers} | ({"vocab_size": vocabulary} if vocabulary else {})
    settings = Settings(config, "config.json")
    weights = [scheme.stored(*item) for item in source_shapes(find_family(settings), settings).items()]
    pools, count, homes = None if hollow else layouts.pools(), shards or layers + 1, {}
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        own = weights[index * len(weights) // count : (index + 1) * len(weights) // count]
        name, tensors = f"model-{index + 1:05}-of-{count:05}.safetensors", [tensor for group in own for tensor in group]
        _write_shard(folder / name, tensors, pools)
        homes |= {tensor.name: name for tensor in tensors}

    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copyfile(Path(smol(), name), folder / name)
    if vocabulary:
        _grow_vocabulary(folder / "tokenizer.json", vocabulary)
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme.config}))


def _write_shard(path, tensors, pools):
    # As safetensors does: the widest types first, which puts a shard's scalar scales side by side.
    tensors = sorted(tensors, key=lambda tensor: -DTYPES[tensor.dtype].itemsize)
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
        for number, (name, *_, source) in enumerate(tensors if pools else ()):
            start, stop = header[name]["data_offsets"]
            numbers = memoryview(pools[source])[4 * number :] if isinstance(source, str) else source.tobytes()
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
