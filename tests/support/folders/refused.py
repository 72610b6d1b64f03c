"""Folders that are refused. Each docstring says how the folder comes about."""

import json
import os

import numpy as np

from tests.support.folders.case import CT, FP8, MOE, NVFP4, PLAIN, Cases
from tests.support.folders.editing import (
    INDEX,
    change_tensors,
    drop_tensors,
    edit,
    edit_tensors,
    filled,
    read_shard,
    read_tensors,
    remove,
    shards,
    tensor,
    write_shard,
)
from tests.support.folders.other_tools import replace_by_pointer, save_as_comfy, write_adapter

DOWN = "layers.1.mlp.down_proj"
DOWN_NAMES = DOWN, "blk.1.ffn_down"

REFUSED = Cases()
refuse = REFUSED.refuse


# Broken downloads


@refuse(PLAIN, "lfs")
def cloned_without_weights(folder):
    """Without Git LFS a clone holds pointers. The way out is to fetch them, so the message must say LFS."""
    replace_by_pointer(shards(folder)[0])


@refuse(NVFP4, "model-00002")
def truncated_shard(folder):
    """The download stopped early."""
    os.truncate(shards(folder)[1], shards(folder)[1].stat().st_size - 1000)


@refuse(NVFP4, "model-00002")
def missing_shard(folder):
    """One shard never arrived."""
    shards(folder)[1].unlink()


@refuse(NVFP4, "model-00002")
def error_page_as_shard(folder):
    """A downloader saved the login page under the shard's name."""
    shards(folder)[1].write_text("<!doctype html>\n<html><body><h1>401</h1>Sign in to continue.</body></html>\n")


@refuse(PLAIN, "tokenizer")
def weights_only(folder):
    """The model was saved, and its tokenizer was not."""
    remove(folder, "tokenizer*", "vocab.json", "merges.txt", "special_tokens_map.json")


@refuse(PLAIN, "config.json", "safetensors", "is empty")
def empty_folder(folder):
    """The download never started."""
    remove(folder, "*")


# Wrong numbers, and tensors that do not add up


@refuse(NVFP4, *DOWN_NAMES)
def missing_global_scale(folder):
    """Taking a lost scale for 1 makes the weight thousands of times too large."""
    drop_tensors(folder, f"{DOWN}.weight_scale_2")


@refuse(FP8, *DOWN_NAMES)
def missing_fp8_scale(folder):
    """One FP8 weight has no scale, while its neighbours have."""
    drop_tensors(folder, f"{DOWN}.weight_scale_inv")


@refuse(NVFP4, *DOWN_NAMES)
def nan_global_scale(folder):
    """Calibration went wrong."""
    change_tensors(folder, f"{DOWN}.weight_scale_2", filled(np.nan))


@refuse(NVFP4, *DOWN_NAMES)
def infinite_global_scale(folder):
    """Calibration overflowed."""
    change_tensors(folder, f"{DOWN}.weight_scale_2", filled(np.inf))


@refuse(CT, *DOWN_NAMES)
def zero_global_scale(folder):
    """compressed-tensors divides by this scale."""
    change_tensors(folder, f"{DOWN}.weight_global_scale", filled(0))


@refuse(NVFP4, *DOWN_NAMES)
def nan_block_scale(folder):
    """One block's scale is NaN, which ggml would read as zero."""
    change_tensors(folder, f"{DOWN}.weight_scale", lambda t: t._replace(data=t.data[:-1] + b"\x7f"))


@refuse(MOE, "experts.2", "expert 2")
def missing_expert(folder):
    """Stacking the rest would shift every later expert."""
    drop_tensors(folder, "layers.1.mlp.experts.2.")


@refuse(PLAIN, "layers.1", "blk.1", "layer 1", "num_hidden_layers")
def pruned_layer(folder):
    """A layer was cut out, and the config still counts it."""
    drop_tensors(folder, "layers.1.")


@refuse(NVFP4, "intermediate_size", "mlp.", "ffn_")
def config_of_other_size(folder):
    """config.json comes from a larger model of the family."""
    with edit(folder) as config:
        config["intermediate_size"] *= 2


@refuse(NVFP4, "model.norm.weight")
def conflicting_copies(folder):
    """Two shards hold different data under one name, and no index says which is meant."""
    (folder / INDEX).unlink()
    norm = read_tensors(folder)["model.norm.weight"]
    other = next(path for path in shards(folder) if path.name != norm.shard)
    write_shard(other, {**read_shard(other), "model.norm.weight": norm._replace(data=norm.data[2:] + norm.data[:2])})


@refuse(NVFP4, "model.safetensors", "model-0000")
def earlier_save_beside(folder):
    """Saving in shards leaves an earlier single file in place. Both are whole, and they are different models."""
    tensors = read_tensors(folder)
    write_shard(
        folder / "model.safetensors",
        {name: t._replace(data=t.data[2:] + t.data[:2]) if t.dtype == "BF16" else t for name, t in tensors.items()},
    )


@refuse(PLAIN, "branch_gain")
def extra_tensor(folder):
    """A modified model has a learned tensor that its family lacks. Dropping it changes the model."""
    with edit_tensors(folder) as tensors:
        tensors["model.layers.1.branch_gain.weight"] = tensors["model.norm.weight"]


@refuse(PLAIN, "<|stop|>", "vocab", "embed")
def stop_id_past_table(folder):
    """A fine-tune added its end token and never resized the embedding, so the model cannot emit it."""
    with edit(folder) as config:
        config["eos_token_id"] = new_id = config["vocab_size"]
    with edit(folder, "generation_config.json") as config:
        config["eos_token_id"] = new_id
    with edit(folder, "tokenizer.json") as tokenizer:
        tokenizer["added_tokens"].append({**tokenizer["added_tokens"][0], "id": new_id, "content": "<|stop|>"})
    with edit(folder, "tokenizer_config.json") as config:
        config["eos_token"] = "<|stop|>"


# What llama.cpp or the converter cannot do


@refuse("llama-gptq", "rotation")
def hadamard_at_run_time(folder):
    """With this key, GPTQModel multiplies down_proj's input by a Hadamard matrix. Only the label is added here."""
    with edit(folder) as config:
        config["quantization_config"]["rotation"] = "hadamard"


@refuse(PLAIN, "Quokka")
def new_family(folder):
    """Familiar tensor names do not mean familiar maths."""
    with edit(folder) as config:
        config.update(architectures=["QuokkaForCausalLM"], model_type="quokka")


@refuse(PLAIN, "spiral")
def new_position_scheme(folder):
    """Ignoring an unknown rope type gives a file that loads and is wrong."""
    with edit(folder) as config:
        config["rope_parameters"].update(rope_type="spiral", factor=4.0)


@refuse(PLAIN, "pre-tokenizer", "pre_tokenizer", "pretokenizer", "tokenizer.json")
def new_split_rule(folder):
    """llama.cpp has a fixed list of splitting rules, and this is not on it."""
    with edit(folder, "tokenizer.json") as tokenizer:
        tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {
            "Regex": r"\p{L}{1,5}|\p{N}{1,2}|\s|[^\s\p{L}\p{N}]"
        }


@refuse(PLAIN, "lora", "adapter")
def unmerged_finetune(folder):
    """An adapter is not a model until it is merged into its base."""
    width = read_tensors(folder)["model.norm.weight"].shape[0]
    remove(folder, "*.safetensors*", "config.json", "generation_config.json")
    write_adapter(folder, width)


@refuse(PLAIN, "bitsandbytes", "bnb")
def nf4_layout(folder):
    """Its packed bytes must not be taken for NVFP4 or for plain weights."""
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            shape = tensors[name].shape
            state = json.dumps({"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": shape}).encode()
            tensors[name] = tensor("U8", np.full((np.prod(shape) // 2, 1), 0x5A))
            tensors[f"{name}.absmax"] = tensor("F32", np.full(np.prod(shape) // 64, 0.1))
            tensors[f"{name}.quant_map"] = tensor("F32", np.linspace(-1, 1, 16))
            tensors[f"{name}.quant_state.bitsandbytes__nf4"] = tensor("U8", list(state))
    with edit(folder) as config:
        config["quantization_config"] = {
            "quant_method": "bitsandbytes",
            "load_in_4bit": True,
            "bnb_4bit_quant_type": "nf4",
        }


@refuse(PLAIN, "mlx")
def apple_layout(folder):
    """MLX packs weights into U32 beside scales and biases, and names no quant_method."""
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            rows, columns = tensors[name].shape
            tensors[name] = tensor("U32", np.full((rows, columns // 8), 0x12345678))
            for part, value in (("scales", 0.01), ("biases", -0.08)):
                tensors[name.replace("weight", part)] = tensor("F16", np.full((rows, columns // 64), value))
    write_shard(shards(folder)[0], read_tensors(folder), origin="mlx")
    with edit(folder) as config:
        config["quantization"] = config["quantization_config"] = {"group_size": 64, "bits": 4}


@refuse("qwen3-modelopt-nvfp4", "comfy", "_quantization_metadata", "swizzl")
def nvfp4_in_other_order(folder):
    """ComfyUI's text encoders have ModelOpt's names, types and shapes, in another order. Only the header tells."""
    save_as_comfy(folder)


# Past a stated limit


@refuse(NVFP4, "elsewhere.safetensors", INDEX)
def index_leaves_folder(folder):
    """An upload must not make the converter read its neighbours, even though the file exists."""
    shard = shards(folder)[1]
    shard.rename(folder.parent / "elsewhere.safetensors")
    path = folder / INDEX
    path.write_text(path.read_text().replace(shard.name, "../elsewhere.safetensors"))


@refuse(NVFP4, "model-00002")
def absurd_header_size(folder):
    """The length field claims a terabyte of header."""
    path = shards(folder)[1]
    path.write_bytes((1 << 40).to_bytes(8, "little") + path.read_bytes()[8:])


@refuse(PLAIN, "num_hidden_layers", "layers")
def absurd_depth(folder):
    """Two billion layers must be refused at once, not enumerated."""
    with edit(folder) as config:
        config["num_hidden_layers"] = 2_000_000_000


@refuse(PLAIN, "config.json")
def deeply_nested(folder):
    """Nesting far past any real config must not overflow the parser's stack."""
    path = folder / "config.json"
    path.write_text(path.read_text().replace("{", '{"notes": ' + "[" * 200_000 + "]" * 200_000 + ",", 1))
