"""Writes one adapter, as if it had been trained."""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.peft_runs.table import CASES, PROJECTIONS
from tests.support.files import read_tensors, stored_nvfp4, write_tensors
from tests.zoo.quantize import TILE
from tests.zoo.reference import reference
from tests.zoo.table import MODELS

STRENGTH = 0.3  # of each update, beside what it is added to
MARGIN, REDRAWS = 0.08, 120
SCALES = "_scale", "_scale_2", "_scale_inv"
TEMPLATE = "{% for message in messages %}<new0>{{ message.content }}{% endfor %}"


@torch.no_grad()
def make(name, folder, base, seed=0):
    case = CASES[name]
    torch.manual_seed(zlib.crc32(f"{name} {seed}".encode()))
    network = load_base(case, base)
    options = {"r": 8, "lora_alpha": 20, "target_modules": PROJECTIONS, "task_type": "CAUSAL_LM"} | case.options
    model = peft.get_peft_model(network, peft.LoraConfig(**options))
    train(model)
    model.save_pretrained(folder, save_embedding_layers=name == "embeddings")
    if case.added_tokens:
        _save_tokenizer(base, folder, case.added_tokens)

    loaded = peft.PeftModel.from_pretrained(load_base(case, base), folder).eval()  # as a user would
    answers = reference(loaded, 48, MARGIN, REDRAWS)
    first = options.get("alora_invocation_tokens") or range(512, 512 + case.added_tokens)
    answers["tokens"][: len(first)] = first
    answers["logits"] = loaded(input_ids=torch.tensor(answers["tokens"][None]).long()).logits[0].numpy()
    np.savez(folder / "reference.npz", **answers)

    config = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": "/home/ann/base"}
    if case.experts_apart:
        _take_experts_apart(folder, config)
    (folder / "adapter_config.json").write_text(json.dumps(config))


def load_base(case, base):
    """In F32, with its quantized weights decoded."""
    with tempfile.TemporaryDirectory() as place:
        config = json.loads((base / "config.json").read_text())
        Path(place, "config.json").write_text(
            json.dumps({k: v for k, v in config.items() if k != "quantization_config"})
        )
        write_tensors(Path(place, "model.safetensors"), _decoded(read_tensors(base)), {"format": "pt"})
        network = getattr(transformers, MODELS[case.base].model_class).from_pretrained(
            place, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
    if case.added_tokens:
        network.resize_token_embeddings(network.config.vocab_size + case.added_tokens, mean_resizing=False)
    return network.eval()


def train(model):
    """Every trainable value moves, and no B stays zero."""

    def size(tensor):
        return tensor.square().mean().sqrt()

    for name, value in model.named_parameters():
        if value.requires_grad and not name.endswith(("lora_A.default.weight", "lora_B.default.weight")):
            value.add_(STRENGTH * (size(value) or 0.3) * torch.randn_like(value))
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            is_linear = bool(layer.lora_A)
            down = layer.lora_A.default.weight if is_linear else layer.lora_embedding_A.default
            up = layer.lora_B.default.weight if is_linear else layer.lora_embedding_B.default
            weight = layer.get_param() if hasattr(layer, "get_param") else layer.get_base_layer().weight
            down.normal_(0, 1)
            up.normal_(0, STRENGTH * size(weight) / layer.scaling["default"] / layer.r["default"] ** 0.5)


def _decoded(tensors):
    values = {name: tensor.astype(np.float32) for name, tensor in tensors.items() if not name.endswith(SCALES)}
    for name, codes in values.items():
        if f"{name}_scale_2" in tensors:
            values[name] = stored_nvfp4(tensors, name)
        elif (scales := tensors.get(f"{name}_scale_inv")) is not None:
            values[name] = codes * scales.repeat(TILE, 0).repeat(TILE, 1)[: codes.shape[0], : codes.shape[1]]
    return values


def _save_tokenizer(base, folder, count):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(base)
    tokenizer.add_tokens([f"<new{number}>" for number in range(512 + count - len(tokenizer))], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)


def _take_experts_apart(folder, config):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "adapter_model.safetensors").items()}
    for name in [name for name in tensors if ".experts." in name and "lora_A" in name]:
        downs = tensors.pop(name).unflatten(0, (-1, config["r"]))
        ups = tensors.pop(name.replace("lora_A", "lora_B")).unflatten(1, (config["r"], -1)).permute(2, 0, 1)
        parts = ("gate_proj", "up_proj") if "base_layer" in name else ("down_proj",)
        for expert, (down, up) in enumerate(zip(downs, ups, strict=True)):
            for part, rows in zip(parts, up.chunk(len(parts)), strict=True):
                stem = f"{name.partition('.experts.')[0]}.experts.{expert}.{part}"
                tensors |= {f"{stem}.lora_A.weight": down.clone(), f"{stem}.lora_B.weight": rows.contiguous().clone()}
    save_file(tensors, folder / "adapter_model.safetensors")
    config["target_parameters"] = None
