"""The real producers, run on the CPU.

`RECIPES[name](model, samples, out)` quantizes a BF16 model that was loaded from a folder and saves it in `out`.
`samples` is a [count, length] tensor of token ids to calibrate on.
"""

import copy
from unittest import mock

import torch
from safetensors.torch import load_file, save_file

from scripts.quantizing.classic.decoding import split_expert_scales


def bf16(model, samples, out):
    model.save_pretrained(out)


def round_to_nvfp4(values, block_size, *unused):
    """Stands in for the CUDA kernel that ModelOpt's AWQ search calls, with ModelOpt's own CPU code."""
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scale, global_scale = NVFP4QTensor.quantize(values, block_size)
    return packed.dequantize(scale=scale, double_scale=global_scale, block_sizes={-1: block_size})


def modelopt(preset, *rules, kv_cache=None, **export):
    """`preset` and `kv_cache` name ModelOpt configs. `rules` follow the preset's, and win over them."""

    def produce(model, samples, out):
        import modelopt.torch.quantization as mtq
        from modelopt.torch.export import export_hf_checkpoint

        config = copy.deepcopy(getattr(mtq, preset))
        config["quant_cfg"] += [*rules, *(getattr(mtq, kv_cache)["quant_cfg"] if kv_cache else [])]
        with mock.patch("modelopt.torch.quantization.tensor_quant.dynamic_block_quantize_op", round_to_nvfp4):
            mtq.quantize(model, config, lambda calibrated: calibrated(samples))
            with torch.inference_mode():
                export_hf_checkpoint(model, export_dir=out, **export)

    return produce


def quantizers(modules, numbers):
    """ModelOpt rules that give the weights and inputs of the matching modules one number format."""
    return [dict(quantizer_name=f"{modules}{side}_quantizer", cfg=numbers, enable=True) for side in ("weight", "input")]


MODELOPT_FP8 = dict(num_bits=(4, 3), axis=None)
MODELOPT_NVFP4 = dict(num_bits=(2, 1), block_sizes={-1: 16, "type": "dynamic", "scale_bits": (4, 3)})
UNQUANTIZED = ("lm_head", r"re:.*\.gate$", r"re:.*\.router$")


def compressed_tensors(scheme, ignore=UNQUANTIZED, **options):
    """`scheme` is a preset's name, or maps presets' names to their targets."""

    def produce(model, samples, out):
        from llmcompressor import oneshot
        from llmcompressor.modifiers.quantization import QuantizationModifier
        from transformers import AutoTokenizer

        targets = dict(targets="Linear") if isinstance(scheme, str) else {}
        recipe = QuantizationModifier(scheme=copy.deepcopy(scheme), ignore=list(ignore), **targets, **options)
        rows = [dict(input_ids=row, attention_mask=torch.ones_like(row)) for row in samples]
        oneshot(
            model=model,
            processor=AutoTokenizer.from_pretrained(model.name_or_path),
            recipe=recipe,
            dataset=torch.utils.data.DataLoader(rows),
            pipeline="basic",
        )
        model.save_pretrained(out, save_compressed=True)

    return produce


def transformers_fp8(scale_per_expert=False, **save):
    """`scale_per_expert` moves each expert's scales beside its weight, where published checkpoints have them."""

    def produce(model, samples, out):
        from transformers import FineGrainedFP8Config
        from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

        # The quantizer asks for a GPU, which only its matrix products need.
        with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
            quantized = type(model).from_pretrained(
                model.name_or_path, dtype=torch.bfloat16, device_map="cpu", quantization_config=FineGrainedFP8Config()
            )
        quantized.save_pretrained(out, **save)
        if scale_per_expert:
            tensors = {name: t.clone() for name, t in load_file(out / "model.safetensors").items()}
            split_expert_scales(tensors)
            save_file(tensors, out / "model.safetensors", {"format": "pt"})

    return produce


RECIPES = {
    "bf16": bf16,
    "modelopt-nvfp4": modelopt("NVFP4_DEFAULT_CFG"),
    "modelopt-nvfp4-sharded": modelopt("NVFP4_DEFAULT_CFG", max_shard_size="400KB"),
    "modelopt-nvfp4-awq": modelopt("NVFP4_AWQ_LITE_CFG"),
    "modelopt-nvfp4-kvfp8": modelopt("NVFP4_DEFAULT_CFG", kv_cache="FP8_KV_CFG"),
    "modelopt-nvfp4-lmhead": modelopt("NVFP4_DEFAULT_CFG", *quantizers("*lm_head*", MODELOPT_NVFP4)),
    "modelopt-fp8": modelopt("FP8_DEFAULT_CFG"),
    "modelopt-fp8-block": modelopt("FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"),
    "modelopt-fp8-pcpt": modelopt("FP8_PER_CHANNEL_PER_TOKEN_CFG"),
    "modelopt-mixed": modelopt("NVFP4_DEFAULT_CFG", *quantizers("*self_attn*", MODELOPT_FP8)),
    "ct-nvfp4": compressed_tensors("NVFP4"),
    "ct-nvfp4a16": compressed_tensors("NVFP4A16"),
    "ct-mxfp4": compressed_tensors("MXFP4A16"),
    "ct-w4a16": compressed_tensors("W4A16"),
    "ct-fp8": compressed_tensors("FP8"),
    "ct-fp8-dynamic": compressed_tensors("FP8_DYNAMIC"),
    "ct-fp8-block": compressed_tensors("FP8_BLOCK"),
    "ct-mixed": compressed_tensors({"FP8_DYNAMIC": [r"re:.*self_attn\..*_proj$"], "NVFP4": [r"re:.*mlp\..*_proj$"]}),
    "hf-fp8-block": transformers_fp8(scale_per_expert=True),
    "hf-fp8-block-fusedscales": transformers_fp8(),
    "hf-fp8-block-stacked": transformers_fp8(save_original_format=False),
}

# Fixtures whose name leaves out part of their recipe.
RECIPE_OF = {"llama-modelopt-nvfp4": "modelopt-nvfp4-sharded"}
