"""Published configs, planned at full size from header-only stand-ins and held against llama.cpp's own converter."""

import json
import re
import subprocess
import sys
from functools import cache
from math import prod

import numpy as np
import pytest

import gguf_tools
from tests.support import peer_keys
from tests.support.corpus import CORPUS, LLAMA, corpus, writable_copy
from tests.support.planning import plan_of
from tests.support.published import WRITTEN_OUT
from tests.support.quantized_layouts import quantized_layout
from tests.support.runtimes import need
from tests.support.spread import is_in_spread
from tests.support.stand_ins import shapes_of, unquantized_layout, write_stand_in

PUBLISHED = [*(path.name for path in sorted(CORPUS.glob("configs/*--*"))), *WRITTEN_OUT] if CORPUS else []
NAMES = [name for name in PUBLISHED if is_in_spread(name, "config")]  # the largest take half a minute each


def config_of(name):
    return WRITTEN_OUT.get(name) or json.loads((corpus() / "configs" / name / "config.json").read_bytes())


@cache
def shapes(name):
    return shapes_of(config_of(name))


def quantization_of(name):
    config, own_file = config_of(name), corpus() / "configs" / name / "hf_quant_config.json"
    if own_file.exists():
        return json.loads(own_file.read_bytes())["quantization"]
    return config.get("quantization_config") or config.get("text_config", {}).get("quantization_config") or {}


def stand_in(name, parent, layout):
    if name in WRITTEN_OUT:
        (folder := parent / name).mkdir()
        (folder / "config.json").write_text(json.dumps(WRITTEN_OUT[name]))
    else:
        folder = writable_copy(corpus() / "configs" / name, parent, name)
    write_stand_in(folder / "model.safetensors", layout)
    return folder


def hyperparameters(metadata, architecture):
    """As the file holds them."""
    own = {key.partition(".")[2]: value for key, value in metadata.items() if key.startswith(f"{architecture}.")}
    return {key: value if isinstance(value, str) else np.float32(value).tolist() for key, value in own.items()}


def with_defaults(keys, architecture):
    """Adds what llama.cpp assumes for the keys that only one of the converters writes."""
    layers, heads = int(keys["block_count"]), keys["attention.head_count"]
    trunk, interval = layers - keys.get("nextn_predict_layers", 0), keys.get("full_attention_interval", 4)
    head_size = keys.get("attention.key_length") or keys["embedding_length"] / heads
    values = {
        **dict.fromkeys(("attention.key_length", "attention.value_length", "rope.dimension_count"), head_size),
        "expert_feed_forward_length": keys.get("feed_forward_length"),
        "expert_group_count": 1,
        "expert_group_used_count": 1,
        "rope.scaling.yarn_beta_fast": 32,
        "rope.scaling.yarn_beta_slow": 1,
        "attention.rope_pattern": [(layer + 1) % 4 != 0 for layer in range(layers)],
        "attention.recurrent_layers": [layer < trunk and (layer + 1) % interval != 0 for layer in range(layers)],
    }
    if architecture in ("deepseek2", "mistral4"):  # it knows GLM's sigmoid by the vocabulary
        values["expert_gating_func"] = 2 if keys["vocab_size"] == 154880 else 1
    keys = values | keys
    if architecture.startswith("nemotron_h"):  # it has no rope
        keys = {key: value for key, value in keys.items() if not key.startswith("rope.")}
    return keys


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """Its keys for each config. It looks at tensors only to count layers, so one expert in each will do."""
    parent, later_expert = tmp_path_factory.mktemp("peer"), re.compile(r"experts\.[1-9]")
    for name in NAMES:
        few = {key: shape for key, shape in shapes(name).items() if not later_expert.search(key)}
        stand_in(name, parent, unquantized_layout(few))
    command = [sys.executable, peer_keys.__file__, need("0.3.38").home / "vendor/llama.cpp", *parent.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", NAMES)
def test_the_plan_agrees_with_llama_cpps_converter(name, peer, tmp_path):
    config, quantization, architecture = config_of(name), quantization_of(name), peer[name]["general.architecture"]
    folder = stand_in(name, tmp_path, quantized_layout(shapes(name), quantization))
    # That converter writes for its own build, but leaves out DeepSeek's layer for multi-token prediction.
    has_mtp = architecture != "deepseek2" or "deepseek2.nextn_predict_layers" in peer[name]
    options = {"tokenizer": LLAMA, "target": "latest", "mtp": has_mtp}
    plan, report = plan_of(folder, **options), gguf_tools.plan(folder, **options)

    ours, theirs = (hyperparameters(keys, architecture) for keys in (plan.metadata, peer[name]))
    theirs.setdefault("vocab_size", config.get("text_config", config)["vocab_size"])
    if architecture == "mistral4":  # it forgets that queries grow beyond the original context
        theirs |= {"attention.temperature_scale": float(np.float32(0.1)), "attention.temperature_length": 8192}
    assert plan.architecture == architecture
    assert with_defaults(ours, architecture) == with_defaults(theirs, architecture)

    tensors = report.tensors
    if billions := re.search(r"-(\d+)[Bb](?!-16E)", name):
        assert sum(prod(tensor.shape) for tensor in tensors) == pytest.approx(int(billions[1]) * 1e9, rel=0.06)
    quantized = sum(prod(tensor.shape) for tensor in tensors if tensor.scheme not in ("BF16", "F32"))
    assert (quantized > sum(prod(tensor.shape) for tensor in tensors) / 2) == bool(quantization)
    if "NVFP4" in name:
        assert report.size < 1.03 * (folder / "model.safetensors").stat().st_size
