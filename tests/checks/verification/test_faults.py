"""Each way of being wrong is found, and named."""

import gguf
import numpy as np
import pytest

import gguf_tools
from gguf_tools.checks.verification import comparison
from gguf_tools.gguf_file import read_file
from gguf_tools.schemes import nvfp4
from gguf_tools.weights import Piece
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, writable_copy
from tests.support.files import edit_tensors, read_tensors, rewrite_gguf

F32 = gguf.GGMLQuantizationType.F32
OUTPUT, EXPERTS = "blk.1.attn_output", "blk.1.ffn_down_exps"


def faults(source, out, **options):
    return [(fault.subject, fault.kind) for fault in gguf_tools.verify(source, out, **options).faults]


def edited(source, out, change, **options):
    gguf_tools.convert(source, out, sync=False, **options)
    rewrite_gguf(out, lambda _, tensors: change(tensors))
    return out


def edit_values(name, function):
    return lambda tensors: tensors.update({name: (function(tensors[name][0]), tensors[name][1])})


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda tensors: tensors.pop(f"{OUTPUT}.scale"), "scale missing"),
        (edit_values(f"{OUTPUT}.scale", np.square), "scale applied twice"),
        (edit_values(f"{OUTPUT}.scale", np.reciprocal), "scale inverted"),
        (edit_values(f"{OUTPUT}.scale", lambda scale: scale * np.float32(1.001)), "wrong scale"),
        (edit_values(f"{OUTPUT}.scale", lambda scale: scale * np.float32(1e-12)), "wrong scale"),
        (edit_values(f"{OUTPUT}.scale", lambda scale: scale * np.nan), "not finite"),
        (edit_values(f"{OUTPUT}.weight", lambda rows: rows[::-1].copy()), "wrong order"),
        (edit_values(f"{OUTPUT}.weight", np.zeros_like), "wrong values"),
        (edit_values(f"{OUTPUT}.weight", lambda rows: rows[1:]), "wrong shape"),
    ],
)
def test_a_weight_with_a_side_tensor(change, kind, out):
    assert faults(LLAMA, edited(LLAMA, out, change)) == [(f"{OUTPUT}.weight", kind)]


@pytest.mark.parametrize("outtype", ["bf16", "q8_0", "q4_k_m"])
def test_a_scale_beside_a_weight_that_already_holds_it(outtype, out):
    gguf_tools.convert(LLAMA, out, sync=False, dequantize=True, outtype=outtype)
    scale = read_tensors(LLAMA)["model.layers.1.self_attn.o_proj.weight_scale_2"]
    rewrite_gguf(out, lambda _, tensors: tensors.update({f"{OUTPUT}.scale": (np.float32([scale]), F32)}))
    assert faults(LLAMA, out) == [(f"{OUTPUT}.weight", "scale applied twice")]


@pytest.mark.parametrize(("target", "part"), [("b9222", "weight"), ("b9222", "scale"), ("portable", "weight")])
def test_swapped_experts(target, part, out):
    swap = edit_values(f"{EXPERTS}.{part}", lambda stack: stack[[0, 3, 2, 1]])
    (fault,) = gguf_tools.verify(MIXTRAL, edited(MIXTRAL, out, swap, target=target)).faults
    assert (fault.subject, fault.kind) == (f"{EXPERTS}.weight", "experts swapped")
    assert fault.detail.startswith("expert 1 ")
    assert "of expert 3" in fault.detail


def flip(path, name, position, mask=0xFF):
    tensor = read_file(path).tensors[name]
    with path.open("r+b") as file:
        file.seek(tensor.offset + position % tensor.nbytes)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ mask]))


@pytest.mark.parametrize(
    ("source", "name", "kind"),
    [
        (QWEN2, "blk.0.attn_q.weight", "NVFP4"),
        (QWEN2, "blk.0.ffn_up.weight", "Q6_K"),
        (QWEN2, "blk.0.ffn_down.weight", "Q8_0"),
        (QWEN2, "token_embd.weight", "BF16"),
        (QWEN2, "blk.0.attn_q.bias", "F32"),
        (QWEN3_FP8, "blk.0.attn_k.weight", "BF16"),
    ],
)
def test_one_flipped_byte(source, name, kind, out):
    gguf_tools.convert(source, out, sync=False)
    assert read_file(out).tensors[name].type.name == kind
    for position in np.random.default_rng(0).integers(1 << 20, size=6).tolist():
        flip(out, name, position)
        assert faults(source, out) in ([(name, "damaged bytes")], [(name, "not finite")]), position
        flip(out, name, position)


def test_a_block_scale_that_ggml_would_read_as_zero(out):
    def spoil(rows):
        rows[5, 1] = 0x7F
        return rows

    (fault,) = gguf_tools.verify(LLAMA, edited(LLAMA, out, edit_values(f"{OUTPUT}.weight", spoil))).faults
    assert fault.kind == "not finite"
    assert "row 5, column 16" in fault.detail


def test_tensors_that_are_missing_surplus_or_miscalibrated(out):
    def change(tensors):
        tensors["blk.7.ffn_norm.weight"] = tensors.pop("blk.0.ffn_norm.weight")
        tensors[f"{OUTPUT}.input_scale"] = 1 / tensors[f"{OUTPUT}.input_scale"][0], F32
        del tensors["output.weight"]  # so the runtime takes the embedding

    assert dict(faults(LLAMA, edited(LLAMA, out, change))) == {
        "blk.7.ffn_norm.weight": "surplus tensor",
        "blk.0.ffn_norm.weight": "missing tensor",
        f"{OUTPUT}.input_scale": "wrong scale",
        "output.weight": "wrong values",
    }


@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.parametrize(
    ("key", "change", "kind"),
    [
        ("qwen2.rope.freq_base", lambda base: base * 2, "wrong metadata"),
        ("qwen2.rope.freq_base", None, "wrong metadata"),
        ("general.architecture", lambda _: "qwen3", "wrong metadata"),
        ("tokenizer.ggml.pre", lambda _: "gpt-2", "wrong vocabulary"),
        ("tokenizer.ggml.tokens", lambda tokens: [tokens[1], tokens[0], *tokens[2:]], "wrong vocabulary"),
        ("tokenizer.ggml.merges", lambda merges: merges[:-1], "wrong vocabulary"),
    ],
)
def test_metadata(key, change, kind, is_ours, out):
    def edit(metadata, _):
        if change:
            metadata[key].value = change(metadata[key].value)
        else:
            del metadata[key]
        if not is_ours:
            del metadata["gguf_tools.version"]

    gguf_tools.convert(QWEN2, out, sync=False)
    rewrite_gguf(out, edit)
    assert faults(QWEN2, out) == [(key, kind)]


def test_a_scale_that_the_target_would_ignore(out):
    gguf_tools.convert(QWEN2, out, target="latest", sync=False)
    assert faults(QWEN2, out) == []
    assert set(faults(QWEN2, out, target="b9222")) == {
        (f"blk.{layer}.ffn_{role}.scale", "scale ignored") for layer in (0, 1) for role in ("gate", "up", "down")
    }


def test_a_mistake_in_reading_a_scheme_is_not_shared(monkeypatch, out):
    monkeypatch.setitem(nvfp4.PRODUCERS, "weight", ("weight_scale_2", True))
    gguf_tools.convert(LLAMA, out, sync=False)
    assert {kind for _, kind in faults(LLAMA, out)} == {"scale inverted"}


def test_a_mistake_in_selecting_rows_is_not_shared(monkeypatch, out):
    read_rows = Piece._read_rows
    monkeypatch.setattr(
        Piece, "_read_rows", lambda piece, reader, rows, *more: read_rows(piece, reader, np.sort(rows), *more)
    )
    gguf_tools.convert(LLAMA, out, sync=False)
    assert set(faults(LLAMA, out)) == {(f"blk.{i}.attn_{x}.weight", "wrong order") for i in (0, 1) for x in "qk"}


def test_a_fault_in_a_later_band_is_placed(monkeypatch, out):
    monkeypatch.setattr(comparison, "BAND_VALUES", 5000)
    gguf_tools.convert(LLAMA, out, sync=False)
    flip(out, "blk.0.attn_q.weight", 200 * 144 + 36 + 4, 0x01)
    (fault,) = gguf_tools.verify(LLAMA, out).faults
    assert "row 200, column 64 " in fault.detail


def test_a_damaged_source_is_not_blamed_on_the_file(tmp_path, out):
    gguf_tools.convert(LLAMA, out, sync=False)
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["model.norm.weight"][3] = np.nan
    with pytest.raises(gguf_tools.SourceError, match=r"model\.norm\.weight: holds NaN"):
        gguf_tools.verify(folder, out)
