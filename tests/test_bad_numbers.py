"""Numbers that would make a file load and talk nonsense are caught, by name, in the pass that converts them."""

import re

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import LLAMA, MIXTRAL, QWEN3_FP8, writable_copy
from tests.support.files import edit_tensors, gguf_values

DOWN = "model.layers.1.mlp.down_proj"


def spoiled(source, tmp_path, name, value, dtype=None):
    folder = writable_copy(source, tmp_path)
    with edit_tensors(folder) as tensors:
        values = tensors[name] = tensors[name].astype(dtype or tensors[name].dtype)
        flat = values.reshape(-1)
        (flat.view(np.uint8) if isinstance(value, int) else flat)[-1] = value
    return folder


@pytest.mark.parametrize("options", [{}, {"target": "portable"}, {"dequantize": True, "outtype": "q8_0"}], ids=str)
@pytest.mark.parametrize(
    ("source", "name", "value", "dtype"),
    [
        *((LLAMA, "lm_head.weight", bad, kind) for bad in (np.nan, -np.inf) for kind in (None, np.float16, np.float32)),
        (LLAMA, "model.norm.weight", np.inf, None),
        *((LLAMA, f"{DOWN}.weight_scale", code, None) for code in (0x7F, 0xFF, 0xB8)),
        *(
            (LLAMA, f"{DOWN}.{scale}", bad, None)
            for scale in ("weight_scale_2", "input_scale")
            for bad in (np.nan, np.inf, -1.0)
        ),
        *((QWEN3_FP8, f"{DOWN}.weight", code, None) for code in (0x7F, 0xFF)),
        *((QWEN3_FP8, f"{DOWN}.weight_scale_inv", bad, None) for bad in (np.nan, np.inf, -1e-3)),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_is_refused_by_name(source, name, value, dtype, options, tmp_path, out):
    folder = spoiled(source, tmp_path, name, value, dtype)
    with pytest.raises(gguf_tools.SourceError, match=re.escape(name.rpartition(".")[0])):
        gguf_tools.convert(folder, out, **options)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("source", "name", "value", "options"),
    [
        (LLAMA, "lm_head.weight", 7e4, {"outtype": "f16"}),
        (LLAMA, "lm_head.weight", -1e8, {"outtype": "q8_0"}),
        (LLAMA, f"{DOWN}.weight_scale_2", 1e3, {"outtype": "f16", "dequantize": True}),
        (LLAMA, f"{DOWN}.weight_scale_2", 1e9, {"target": "portable"}),
        (LLAMA, f"{DOWN}.weight_scale_2", 1e38, {"outtype": "f32", "dequantize": True}),
        (QWEN3_FP8, f"{DOWN}.weight_scale_inv", 1e38, {}),
    ],
)
def test_a_value_that_does_not_fit_its_type_is_an_error(source, name, value, options, tmp_path, out):
    with pytest.raises(gguf_tools.UnsupportedError, match=rf"{re.escape(name.rpartition('.')[0])}.*too large"):
        gguf_tools.convert(spoiled(source, tmp_path, name, value), out, **options)
    assert not out.exists()


@pytest.mark.parametrize("target", ["b9222", "portable"])
def test_zero_scales_on_zeros_and_an_unreached_expert_are_ordinary(target, tmp_path, out):
    folder = writable_copy(MIXTRAL, tmp_path)
    experts = "model.layers.0.block_sparse_moe.experts"
    with edit_tensors(folder) as tensors:
        for part in "weight", "weight_scale", "weight_scale_2":
            tensors[f"{experts}.0.w2.{part}"][...] = 0
        tensors[f"{experts}.1.w2.weight"][3, :8] = tensors[f"{experts}.1.w2.weight_scale"][3, 0] = 0
        tensors[f"{experts}.2.w2.input_scale"][...] = 0
        del tensors[f"{experts}.3.w2.input_scale"]
    gguf_tools.convert(folder, out, target=target)
    written = gguf_values(out)
    assert all(np.isfinite(values).all() for values in written.values())
    down = written["blk.0.ffn_down_exps.weight"]
    assert (down[0].any(), down[1, 3, :16].any(), down[1, 3, 16:].any()) == (False, False, True)
    assert written.get("blk.0.ffn_down_exps.input_scale", np.ones(1)).min() > 0
