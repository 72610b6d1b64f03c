"""Folders that convert as their clean base does. Each docstring says how the folder comes about."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from tests.support.folders.case import CT, FP8, MIXTRAL, MOE, NVFP4, PLAIN, Cases
from tests.support.folders.editing import (
    INDEX,
    change_tensors,
    edit,
    edit_tensors,
    read_shard,
    read_tensors,
    remove,
    rename_tensors,
    shards,
    tensor,
    unsigned,
    write_shard,
)
from tests.support.folders.other_tools import (
    declare_rotation,
    move_to_hub_cache,
    save_as_gptqmodel_fp8,
    stack_as_mlx,
    take_decoded,
    write_adapter,
)

TEMPLATE = "{% for m in messages %}«{{ m.role }}»\n{{ m.content }}{{ eos_token }}\n{% endfor %}"

ACCEPTED = Cases()
same = ACCEPTED.same


def drop_template(folder):
    remove(folder, "chat_template.*")
    with edit(folder, "tokenizer_config.json") as config:
        config.pop("chat_template", None)


def add_existing_token(folder, text):
    with edit(folder, "tokenizer.json") as tokenizer:
        token = {"id": tokenizer["model"]["vocab"][text], "content": text, "special": False, "normalized": True}
        tokenizer["added_tokens"].insert(0, tokenizer["added_tokens"][0] | token)


# Files and paths


@same(NVFP4)
def utf8_bom(folder):
    """Some Windows editors put a byte order mark on the files they save."""
    for path in folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())


@same(NVFP4)
def crlf(folder):
    """Git on Windows checks text out with CRLF."""
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


@same(PLAIN)
def utf16_config(folder):
    """Windows PowerShell writes redirected output as UTF-16."""
    path = folder / "config.json"
    path.write_bytes(path.read_bytes().decode().encode("utf-16"))


@same(NVFP4)
def hub_snapshot(folder):
    """In the hub's cache every file is a link to a blob outside the snapshot."""
    return move_to_hub_cache(folder)


@same(NVFP4)
def hub_repo_root(folder):
    """People pass the cache's folder for the repository; refs/main names the snapshot."""
    repo = move_to_hub_cache(folder).parents[1]
    (repo / "snapshots" / ("0c" * 20)).mkdir()
    return repo


@same(PLAIN)
def path_to_weights(folder):
    """People pass the weights file instead of its folder."""
    return shards(folder)[0]


@same(NVFP4)
def path_to_config(folder):
    """People pass config.json instead of its folder."""
    return folder / "config.json"


@same(NVFP4)
def odd_path(folder):
    """Folder names hold spaces, brackets, braces and any alphabet."""
    return folder.rename(folder.with_name("my modèle [v2] {best} 模型"))


@same(NVFP4)
def no_index(folder):
    """A download filtered by pattern has the shards without their index."""
    (folder / INDEX).unlink()


@same(NVFP4)
def stale_index(folder):
    """Saved again as one file, beside the index of shards that are gone. transformers loads the one file."""
    tensors = read_tensors(folder)
    remove(folder, "*.safetensors")
    write_shard(folder / "model.safetensors", tensors)


@same(NVFP4)
def renamed_shards(folder):
    """The index may give shards any name."""
    change_tensors(folder, "", lambda t: t._replace(shard=t.shard.replace("model", "part")))


@same(NVFP4)
def macos_litter(folder):
    """macOS leaves these on external drives and in archives. With no index, only a listing finds the shards."""
    (folder / INDEX).unlink()
    for path in list(folder.iterdir()):
        (folder / f"._{path.name}").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0"))
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1".ljust(6148, b"\0"))


@same(PLAIN)
def consolidated_beside(folder):
    """Mistral's repositories also hold the weights under their own names."""
    embedding = read_tensors(folder)["model.embed_tokens.weight"]
    write_shard(folder / "consolidated.safetensors", {"tok_embeddings.weight": embedding, "output.weight": embedding})
    (folder / "params.json").write_text("{}")


@same(PLAIN)
def training_leftovers(folder):
    """A training run's folder holds optimizer state, pickles and earlier checkpoints."""
    for name in ("optimizer.pt", "optimizer.bin", "training_args.bin", "pytorch_model.bin", "rng_state.pth"):
        (folder / name).write_bytes(b"PK\3\4".ljust(256, b"\0"))
    earlier = Path(shutil.copytree(folder, folder.parent / "checkpoint-500"))
    change_tensors(earlier, ".weight", lambda t: t._replace(data=bytes(len(t.data))))
    earlier.rename(folder / earlier.name)


@same(NVFP4)
def unaligned_header(folder):
    """The format does not require a padded header, and some writers leave the data at an odd offset."""
    for path in shards(folder):
        write_shard(path, read_shard(path), misalign=1)


@same(PLAIN, mentions=["lora_adapter"])
def training_in_subfolder(folder):
    """verl exports a LoRA run as the untouched base model, with all that was learned in a subfolder."""
    write_adapter(folder / "lora_adapter", 256)


# Scales


@same(NVFP4)
def scales_as_vectors(folder):
    """Global scales come with shape [] or [1]."""
    change_tensors(folder, ("weight_scale_2", "input_scale"), lambda t: t._replace(shape=[1]))


@same(NVFP4)
def scales_as_doubles(folder):
    """A script that saves Python floats through numpy stores F64."""
    change_tensors(
        folder,
        ("weight_scale_2", "input_scale"),
        lambda t: tensor("F64", np.frombuffer(t.data, "<f4").reshape(t.shape), t.shard),
    )


@same(NVFP4)
def block_scales_as_bytes(folder):
    """Tools without an FP8 type store the same E4M3 bits as U8."""
    change_tensors(folder, "weight_scale", lambda t: t._replace(dtype="U8"))


@same(MOE)
def scales_in_other_shard(folder):
    """Shards are cut by size, so a scale can lie apart from its weight."""
    with edit_tensors(folder) as tensors:
        for name, t in tensors.items():
            tensors[name] = t._replace(shard=f"model-0000{1 if 'scale' in name else 2}-of-00002.safetensors")


@same(NVFP4)
def quant_config_inline(folder):
    """Re-uploads often keep config.json and lose hf_quant_config.json."""
    (folder / "hf_quant_config.json").unlink()


@same(NVFP4)
def quant_config_apart(folder):
    """Older ModelOpt versions describe the scheme in hf_quant_config.json alone."""
    with edit(folder) as config:
        del config["quantization_config"]


@same(NVFP4)
def quant_config_missing(folder):
    """config.json was copied from the unquantized model. The tensors still say what they are."""
    (folder / "hf_quant_config.json").unlink()
    with edit(folder) as config:
        del config["quantization_config"]


@same(PLAIN)
def outdated_quant_label(folder):
    """A QLoRA run was merged into 16-bit weights, and the config still describes the 4-bit base."""
    with edit(folder) as config:
        config["quantization_config"] = {
            "quant_method": "bitsandbytes",
            "load_in_4bit": True,
            "bnb_4bit_quant_type": "nf4",
        }


@same("llama-gptq")
def autoround_int4(folder):
    """AutoRound's default export names itself as the method, and the layout of its tensors in packing_format."""
    with edit(folder) as config:
        config["quantization_config"] = {
            "quant_method": "auto-round",
            "packing_format": "auto_round:auto_gptq",
            "bits": 4,
            "data_type": "int",
            "group_size": 128,
            "sym": True,
        }


@same(FP8)
def autoround_fp8(folder):
    """It labels its block FP8 in the same way."""
    with edit(folder) as config:
        config["quantization_config"].update({"quant_method": "auto-round", "packing_format": "auto_round:fp8"})


# Configs and model cards


@same(PLAIN)
def config_v4(folder):
    """transformers 4 writes rope_theta, rope_scaling and torch_dtype, and often no head_dim."""
    with edit(folder) as config:
        rope = config.pop("rope_parameters")
        config.update(
            rope_theta=rope.pop("rope_theta"),
            rope_scaling=rope,
            torch_dtype=config.pop("dtype"),
            transformers_version="4.43.0",
        )
        del config["head_dim"]


@same(PLAIN)
def config_infinity(folder):
    """Python's json module writes Infinity and NaN, here in keys that do not touch the model."""
    with edit(folder) as config:
        config.update(max_time=float("inf"), best_loss=float("nan"))


@same(PLAIN)
def no_architectures(folder):
    """A config saved apart from its model has only model_type."""
    with edit(folder) as config:
        del config["architectures"]


@same("llama-modelopt-fp8-pcpt")
def fp8_scales_that_divide(folder):
    """Only weight_scale_semantics tells GPTQModel's FP8 from transformers'."""
    save_as_gptqmodel_fp8(folder, ".weight_scale", "row")


@same(CT)
def rotation_inside_the_weights(folder):
    """SpinQuant's R1 and R2 are fused into the weights, and need nothing at run time. Only the label is added."""
    declare_rotation(folder, "weight_output", "weight_input")


@same(NVFP4, mentions=["block_order"])
def unknown_quant_key(folder):
    """A made-up key. One that no known producer writes may change the maths, so a note names it."""
    with edit(folder) as config:
        config["quantization_config"]["block_order"] = "rows"


@same(PLAIN)
def sharded_class_name(folder):
    """FSDP2 renames the model's class, and transformers up to 4.56 saves that name. It loads by model_type."""
    with edit(folder) as config:
        config["architectures"] = ["FSDPLlamaForCausalLM"]


@same(FP8)
def dynamic_rope(folder):
    """Dynamic NTK scaling changes nothing up to max_position_embeddings."""
    with edit(folder) as config:
        config.update(
            rope_theta=config.pop("rope_parameters")["rope_theta"], rope_scaling={"type": "dynamic", "factor": 2.0}
        )


@same("mistral3-hf-fp8-static")
def yarn_attn_factor(folder):
    """DeepSeek-R1-0528-Qwen3-8B has it at 0.878. transformers ignores it and others apply it; at 1 they agree."""
    with edit(folder) as config:
        config["text_config"]["rope_parameters"]["attn_factor"] = 1.0


@same(PLAIN)
def card_broken(folder):
    """A model card whose front matter is not YAML is no reason to stop."""
    (folder / "README.md").write_text('---\nlicense: "mit\ntags: [a, b\nbase_model: x: y\n---\n# Tiny\n')


@same(PLAIN)
def card_odd_values(folder):
    """Model cards hold lists where text is expected, empty values, numbers and dates."""
    (folder / "README.md").write_text(
        "---\nlicense: [mit, other]\ntags: [2024, chat, null]\nlanguage:\ndatasets: []\nversion: 2025-01-31\n---\n"
    )


# Tokenizers


@same(PLAIN)
def merges_as_strings(folder):
    """tokenizers before 0.20 stores a merge as one string; later versions store a pair."""
    with edit(folder, "tokenizer.json") as tokenizer:
        tokenizer["model"]["merges"] = [" ".join(pair) for pair in tokenizer["model"]["merges"]]


@same(PLAIN, {"tokenizer.chat_template": TEMPLATE})
def template_in_jinja(folder):
    """chat_template.jinja wins over an older template in tokenizer_config.json."""
    (folder / "chat_template.jinja").write_bytes(TEMPLATE.encode())
    with edit(folder, "tokenizer_config.json") as config:
        config["chat_template"] = "outdated"


@same(PLAIN, {"tokenizer.chat_template": TEMPLATE})
def template_in_json(folder):
    """Processors used to save the template in chat_template.json."""
    drop_template(folder)
    with edit(folder, "chat_template.json") as config:
        config["chat_template"] = TEMPLATE


@same(PLAIN, {"tokenizer.chat_template": TEMPLATE, "tokenizer.chat_template.tool_use": "tools"})
def template_in_config(folder):
    """tokenizer_config.json may hold a list of named templates."""
    drop_template(folder)
    with edit(folder, "tokenizer_config.json") as config:
        config["chat_template"] = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": TEMPLATE}]


@same(PLAIN, {"tokenizer.ggml.eos_token_id": 511})
def eos_list(folder):
    """Llama 3 lists three end tokens. The one that its tokenizer calls EOS comes last."""
    for name in ("config.json", "generation_config.json"):
        with edit(folder, name) as config:
            assert config["eos_token_id"] == 511
            config["eos_token_id"] = [507, 510, 511]


@same(MIXTRAL, {"tokenizer.ggml.add_eos_token": False, "tokenizer.ggml.add_bos_token": True})
def eos_after_every_text(folder):
    """The tokenizer was saved for training. llama-completion aborts on a file that ends each prompt with EOS."""
    with edit(folder, "tokenizer_config.json") as config:
        config["add_eos_token"] = True
    with edit(folder, "tokenizer.json") as tokenizer:
        frame = tokenizer["post_processor"]
        frame["single"].append({"SpecialToken": {"id": "</s>", "type_id": 0}})
        frame["special_tokens"]["</s>"] = {"id": "</s>", "ids": [2], "tokens": ["</s>"]}


@same("qwen2-modelopt-nvfp4", mentions=["é"])
def added_letter_is_a_byte(folder):
    """An added letter gets the id of the byte that it spells. As a user-defined token, it garbles 高."""
    add_existing_token(folder, "é")


# Tensors


@same(PLAIN)
def rotary_buffers(folder):
    """Older checkpoints store each layer's rotary frequencies, which the config already implies."""
    config = json.loads((folder / "config.json").read_bytes())
    width, theta = config["head_dim"], config["rope_parameters"]["rope_theta"]
    with edit_tensors(folder) as tensors:
        for layer in range(config["num_hidden_layers"]):
            tensors[f"model.layers.{layer}.self_attn.rotary_emb.inv_freq"] = tensor(
                "F32", theta ** -(np.arange(0, width, 2) / width)
            )


@same(FP8)
def tied_head_twice(folder):
    """The config ties the head to the embedding, and the file stores both."""
    with edit_tensors(folder) as tensors:
        assert "lm_head.weight" not in tensors
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]


@same(PLAIN)
def compiled_prefix(folder):
    """A model saved after torch.compile has this prefix on every name."""
    rename_tensors(folder, "_orig_mod.{}".format)


@same(PLAIN)
def peft_prefix(folder):
    """Merged weights saved through the PEFT wrapper keep its prefix."""
    rename_tensors(folder, "base_model.model.{}".format)


@same(FP8)
def bare_backbone(folder):
    """Only the inner model was saved, so names lack `model.`. With a tied head nothing is missing."""
    rename_tensors(folder, lambda name: name.removeprefix("model."))


@same(PLAIN)
def wrapper_inside_names(folder):
    """Activation checkpointing wraps each layer, so its mark is in the middle of a name."""
    rename_tensors(folder, lambda name: re.sub(r"layers\.\d+\.", r"\g<0>_checkpoint_wrapped_module.", name))


@same(PLAIN)
def doubled_prefix(folder):
    """A trainer's own class holds the whole model as `model`."""
    rename_tensors(folder, "model.{}".format)


@same(FP8)
def tied_saved_as_head(folder):
    """Of two tied names, safetensors' save_model keeps the first in the alphabet. transformers loads it."""
    rename_tensors(folder, lambda name: name.replace("model.embed_tokens", "lm_head"))


@same(MOE)
def mlx_stacked_experts(folder):
    """What `mlx_lm.convert --dequantize` leaves of a MoE: each projection is one stack, under switch_mlp."""
    tensors = stack_as_mlx(take_decoded(folder), gate_proj="gate_proj", up_proj="up_proj", down_proj="down_proj")
    write_shard(folder / "model.safetensors", tensors, origin="mlx")


@same("qwen3_5-modelopt-nvfp4")
def mlx_shifted_norms(folder):
    """MLX stores Qwen3.5's convolutions as [channels, kernel, 1], and with them its norms already plus one."""
    tensors = {}
    for name, t in take_decoded(folder).items():
        if name.endswith("conv1d.weight"):
            t = t._replace(shape=[t.shape[0], t.shape[2], 1])
        elif name.endswith("norm.weight") and ".linear_attn." not in name:
            t = tensor("F32", (unsigned(t, "<u2").astype("<u4") << 16).view("<f4") + 1)
        if name.startswith(("model.language_model.", "lm_head.")):
            tensors["language_model." + name.replace("language_model.", "")] = t
    write_shard(folder / "model.safetensors", tensors, origin="mlx")
