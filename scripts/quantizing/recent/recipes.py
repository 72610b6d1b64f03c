"""The real producers. A recipe takes a family, its BF16 checkpoint and a scratch folder, and returns a `Stored`."""

import copy
import fnmatch
import json
import re
from types import SimpleNamespace

import torch

from scripts.quantizing.recent.stored import load, read
from scripts.quantizing.recent.weights import TOWERS, Dice


def samples(family, count=4):
    ordinary = torch.tensor(family.vocabulary.ordinary())
    return ordinary[torch.randint(len(ordinary), (count, 64), generator=torch.Generator().manual_seed(0))]


def exported(family, source, folder, respelled):
    """A producer drops the tensors that transformers has no module for; publishers put them back."""
    made, original = read(folder), read(source)
    made.tensors |= {name: tensor for name, tensor in original.tensors.items() if re.search(family.ignored, name)}
    if not respelled:
        made.config = original.config | {"quantization_config": made.config["quantization_config"]}
    return made


def bf16(family, source, scratch):
    return read(source)


def modelopt(preset, skip=(), kv_cache=False, in_config=True, respelled=False):
    def recipe(family, source, scratch):
        import modelopt.torch.quantization as mtq
        from modelopt.recipe import load_recipe
        from modelopt.torch.export import export_hf_checkpoint

        config = load_recipe(preset).quantize.model_dump() if "/" in preset else copy.deepcopy(getattr(mtq, preset))
        if kv_cache:
            config["quant_cfg"] += mtq.FP8_KV_CFG["quant_cfg"]
        config["quant_cfg"] += [
            {"quantizer_name": name, "enable": False} for name in (*skip, "*vision*", "*visual*", "*audio*")
        ]
        model = load(family, source, torch.bfloat16)
        mtq.quantize(model, config, lambda m: m(input_ids=samples(family), use_cache=False))
        export_hf_checkpoint(model, export_dir=scratch)
        made = exported(family, source, scratch, respelled)
        made.files["hf_quant_config.json"] = json.loads((scratch / "hf_quant_config.json").read_text())
        if not in_config:
            del made.config["quantization_config"]
        return made

    return recipe


def compressed_tensors(scheme, skip=(), respelled=True):
    def recipe(family, source, scratch):
        from llmcompressor import oneshot
        from llmcompressor.modeling.moe.linearize import load_quantizable_moe
        from llmcompressor.modifiers.quantization import QuantizationModifier
        from transformers import AutoTokenizer, conversion_mapping

        with load_quantizable_moe(family.model_class):
            model = family.model_class.from_pretrained(source, dtype=torch.bfloat16)
        ignore = ["re:.*lm_head", f"re:.*({TOWERS}).*", r"re:.*\.(gate|router|router\.proj|shared_expert_gate)$", *skip]
        rows = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in samples(family)]
        data = dict(dataset=torch.utils.data.DataLoader(rows), pipeline="basic") if scheme == "NVFP4" else {}
        oneshot(
            model=model,
            processor=AutoTokenizer.from_pretrained(source),
            **data,
            recipe=QuantizationModifier(targets="Linear", scheme=scheme, ignore=ignore),
        )
        model.save_pretrained(scratch, save_compressed=True)
        # llmcompressor leaves its own expert layout registered for the whole process.
        conversion_mapping._checkpoint_conversion_mapping_cache = None
        conversion_mapping.USER_REGISTERED_MAPPINGS.clear()
        return exported(family, source, scratch, respelled)

    return recipe


def hf_fp8(targets, block=(128, 128), scale_dtype=torch.float32, **entries):
    """transformers' tensor quantizer: its model-level one needs a GPU. A last partial tile is padded with zeros."""

    def recipe(family, source, scratch):
        from transformers.integrations.finegrained_fp8 import Fp8Quantize

        settings = SimpleNamespace(weight_block_size=block, scale_fmt="float")
        quantizer, made, kept = Fp8Quantize(SimpleNamespace(quantization_config=settings)), read(source), []
        for name, weight in list(made.tensors.items()):
            if re.search(TOWERS, name) or not re.search(rf"({targets})\.weight$", name):
                kept += [name.removesuffix(".weight")] * (weight.ndim > 1)
                continue
            rows, columns = weight.shape
            padded = torch.nn.functional.pad(weight, (0, -columns % block[1], 0, -rows % block[0])) if block else weight
            result = quantizer.convert({name: padded})
            scale = result[name + "_scale_inv"].to(scale_dtype)
            made.tensors |= {
                name: result[name][:rows, :columns],
                name + "_scale_inv": scale if block else scale.reshape(()),
            }
            if not block:
                made.tensors[name.removesuffix("weight") + "activation_scale"] = torch.tensor(
                    0.01 + len(name) / 4000
                ).to(scale_dtype)
        config = (
            dict(quant_method="fp8", activation_scheme="dynamic" if block else "static", weight_block_size=block)
            | entries
        )
        if config.get("modules_to_not_convert") is all:
            config["modules_to_not_convert"] = kept
        made.config["quantization_config"] = config
        return made

    return recipe


def gpt_oss_mxfp4(family, source, scratch):
    from modelopt.torch.quantization.qtensor import MXFP4QTensor

    made = read(source)
    for name in fnmatch.filter(list(made.tensors), "*.experts.*_proj"):
        weight = made.tensors.pop(name).transpose(1, 2).contiguous()
        codes, scales = MXFP4QTensor.quantize(weight, 32)
        made.tensors[name + "_blocks"] = codes._quantized_data.reshape(*weight.shape[:2], -1, 16)
        made.tensors[name + "_scales"] = scales.reshape(*weight.shape[:2], -1)
    made.config["quantization_config"] = {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    }
    return made


def auto_round(layout, bits=4, group_size=128, sym=False, act_order=False):
    def recipe(family, source, scratch):
        from auto_round import AutoRound

        AutoRound(
            str(source), bits=bits, group_size=group_size, sym=sym, iters=0, disable_opt_rtn=True, device_map="cpu"
        ).quantize_and_save(str(scratch), format=layout)
        folder = next(scratch.rglob("config.json")).parent
        made = exported(family, source, folder, respelled=False)
        made.config["torch_dtype"] = "float16"
        made.tensors = {name: t.half() if t.is_floating_point() else t for name, t in made.tensors.items()}
        if act_order:
            made.config["quantization_config"]["desc_act"] = True
            for name in fnmatch.filter(list(made.tensors), "*.g_idx"):
                made.tensors[name] = made.tensors[name][torch.randperm(len(made.tensors[name]))]
        return made

    recipe.changes_weights = act_order
    return recipe


def phi4mm(family, source, scratch):
    """As Microsoft publishes it: its own class, and around each projection two adapters that text does not use."""
    made, dice = read(source), Dice(0)
    for name in fnmatch.filter(list(made.tensors), "model.layers.*_proj.weight"):
        stem, weight = name.removesuffix("weight"), made.tensors.pop(name)
        made.tensors[stem + "base_layer.weight"] = weight
        for adapter in ("vision", "speech"):
            made.tensors[f"{stem}lora_A.{adapter}.weight"] = dice.matrix(4, weight.shape[1]).bfloat16()
            made.tensors[f"{stem}lora_B.{adapter}.weight"] = dice.matrix(weight.shape[0], 4).bfloat16()
    del made.config["vision_config"], made.config["audio_config"]
    made.config |= {
        "architectures": ["Phi4MMForCausalLM"],
        "model_type": "phi4mm",
        "lm_head_bias": False,
        "mlp_bias": False,
        "embd_layer": {"embedding_cls": "image_audio"},
        "vision_lora": {"r": 4, "lora_alpha": 8, "dp": 0.0},
        "speech_lora": {"r": 4, "lora_alpha": 8, "dp": 0.01},
    }
    return made
