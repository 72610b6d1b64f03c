"""Operating and then decoding equals decoding and then operating, for every encoding and whatever is written."""

from unittest import mock

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gguf_tools import ggml
from gguf_tools.storage import MemoryBlob, Reader, StoredTensor
from gguf_tools.weights import Matrix, Piece, StoredPlane, Weight, concatenate, matrix, piece, plain, stack
from gguf_tools.weights.floats import Fp8
from gguf_tools.weights.ggml_blocks import Blocks
from gguf_tools.weights.nvfp4 import Nvfp4
from tests.schemes.test_integers import Sample
from tests.support.files import DTYPE_NAMES, DTYPES, nvfp4_values
from tests.support.weights import recognized

ROWS, COLUMNS = 150, 192
E4M3 = ml_dtypes.float8_e4m3fn


def stored(values):
    return StoredTensor("w", DTYPE_NAMES[values.dtype], values.shape, MemoryBlob("w", b"odd" + values.tobytes()), 3)


def weight_of(encoding, *planes, **scales):
    return Weight((ROWS, COLUMNS), (Piece.whole(Matrix("w", (ROWS, COLUMNS), encoding, planes, **scales)),))


def floats(dtype):
    def make(rng):
        values = rng.standard_normal((ROWS, COLUMNS)).astype(DTYPES[dtype])
        return plain(stored(values)), values.astype(np.float32)

    return make


def fp8(block):
    def make(rng):
        codes = (rng.standard_normal((ROWS, COLUMNS)) * 50).astype(E4M3)
        if block is None:
            scale = rng.uniform(1, 2)
            return weight_of(Fp8(), StoredPlane(stored(codes)), global_scale=scale), codes.astype(np.float32) * scale
        scales = rng.uniform(1, 2, (-(-ROWS // block[0]), -(-COLUMNS // block[1]))).astype(ml_dtypes.bfloat16)
        spread = np.kron(scales.astype(np.float32), np.ones(block))[:ROWS, :COLUMNS]
        planes = StoredPlane(stored(codes)), StoredPlane(stored(scales), repeat=block[0], as_scales=True)
        return weight_of(Fp8(block[1], "block"), *planes), codes.astype(np.float32) * spread

    return make


def nvfp4(sideways=False, awq=False):
    def make(rng):
        codes = rng.integers(0, 256, (ROWS, COLUMNS // 2), np.uint8)
        scales = rng.uniform(1, 400, (ROWS, COLUMNS // 16)).astype(E4M3)
        scale, columns = rng.uniform(1e-4, 1e-3), rng.uniform(1, 2, COLUMNS).astype(np.float32)
        planes = [StoredPlane(stored(part.T if sideways else part), sideways) for part in (codes, scales)]
        weight = weight_of(Nvfp4(), *planes, global_scale=scale, column_scales=stored(columns) if awq else None)
        return weight, nvfp4_values(codes, scales) * scale * (columns if awq else 1)

    return make


def q8_0(rng):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(rng.standard_normal((ROWS, COLUMNS), np.float32), kind)
    return weight_of(Blocks(ggml.Q8_0), StoredPlane(stored(blocks))), gguf.dequantize(blocks, kind)


def mxfp4(rng):
    codes = rng.integers(0, 256, (ROWS, COLUMNS // 2), np.uint8)
    exponents = rng.integers(110, 130, (ROWS, COLUMNS // 32), np.uint8)
    values = nvfp4_values(codes, exponents.view(ml_dtypes.float8_e8m0fnu).repeat(2, axis=-1))
    return recognized({"weight": codes, "weight_scale": exponents}), values


def integers(layout, **shape):
    sample = Sample(rows=ROWS, width=COLUMNS, **shape)
    return lambda _: (sample.weight(layout), sample.values)


MAKERS = {
    **{dtype: floats(dtype) for dtype in ("BF16", "F16", "F32")},
    "FP8 per tensor": fp8(None),
    "FP8 per channel": fp8((1, COLUMNS)),
    "FP8 in ragged blocks": fp8((64, 80)),
    "NVFP4": nvfp4(),
    "NVFP4 input-major": nvfp4(sideways=True),
    "NVFP4 with AWQ": nvfp4(awq=True),
    "Q8_0": q8_0,
    "MXFP4": mxfp4,
    "int4": integers("compressed_tensors"),
    "int8": integers("unpacked", bits=8),
    "int4 with zero points in activation order": integers("compressed_tensors", symmetric=False, order="shuffled"),
}


def selection(data, rng, length):
    kind = data.draw(st.sampled_from(["band", "strided", "shuffled", "scattered", "blocks"]))
    start = data.draw(st.integers(0, length // 2))
    if kind == "blocks" and length % 64 == 0:
        size = data.draw(st.sampled_from([16, 64]))
        return np.arange(length).reshape(-1, size)[rng.permutation(length // size)].ravel()
    if kind == "scattered":
        return rng.integers(0, length, 3)
    return rng.permutation(length) if kind == "shuffled" else range(start, length, 2 if kind == "strided" else 1)


def operate(data, rng, weight, values, make):
    choices = ["rows", "columns", "transpose", "times", "concatenate", "stack" if values.ndim == 2 else "unstack"]
    match data.draw(st.sampled_from(choices)):
        case "rows":
            index = selection(data, rng, values.shape[-2])
            return weight.rows(index), values[..., index, :]
        case "columns":
            index = selection(data, rng, values.shape[-1])
            return weight.columns(index), values[..., index]
        case "transpose":
            return weight.transpose(), values.swapaxes(-1, -2)
        case "times":
            return weight.times(-1.5), values * -1.5
        case "unstack":
            return weight.unstack()[-1], values[-1]
        case operation:
            other, others = make(rng) if values.shape == (ROWS, COLUMNS) else (weight.times(3), values * 3)
            if operation == "stack":
                return stack([weight, other]), np.stack([values, others])
            return concatenate([weight, other]), np.concatenate([values, others], axis=-2)


def values_of_kept_codes(part):
    """As ggml would decode them. None if the planner would not keep them."""
    encoding = part.matrix.encoding
    kind = encoding.native_type
    if not (kind and part.keeps_codes and kind.fits(part.width)):
        return None
    reader = Reader()
    data = encoding.repack(part.read_codes(reader, 0, part.height), reader)[0].view(np.uint8).reshape(part.height, -1)
    return (data.view(E4M3).astype(np.float32) if kind == ggml.F8_E4M3 else gguf.dequantize(data, kind.id)) * part.scale


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=60)
@given(data=st.data())
def test_operations_commute_with_decoding(name, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 9)))
    weight, values = MAKERS[name](rng)
    for _ in range(data.draw(st.integers(1, 5))):
        weight, values = operate(data, rng, weight, values, MAKERS[name])
    assert weight.shape == values.shape

    # Small buffers take these small matrices down the paths of large ones.
    small = data.draw(st.booleans())
    with (
        mock.patch.object(piece, "CACHED_VALUES", 1000 if small else piece.CACHED_VALUES),
        mock.patch.multiple(matrix, SLAB_BYTES=2000, WORTH_A_READ=8 if small else matrix.WORTH_A_READ),
    ):
        np.testing.assert_allclose(weight.load(Reader()), values, rtol=1e-5)
        rows = np.split(values.reshape(-1, values.shape[-1]), np.cumsum([part.height for part in weight.pieces]))
        for part, expected in zip(weight.pieces, rows, strict=False):
            if (kept := values_of_kept_codes(part)) is not None:
                np.testing.assert_allclose(kept, expected, rtol=1e-5)


def test_codes_are_kept_only_while_columns_are_whole_groups():
    weight, _ = MAKERS["NVFP4"](np.random.default_rng(0))

    def keeps(result):
        return result.pieces[0].keeps_codes

    assert keeps(weight.rows(range(0, ROWS, 2)))
    assert keeps(weight.columns(range(64, 192)))
    assert keeps(weight.transpose().transpose())
    assert not keeps(weight.columns(range(8, 72)))
    assert not keeps(weight.transpose())


def test_vectors_take_the_same_operations():
    values = np.arange(24, dtype=np.float32)
    vector, table = plain(stored(values)), plain(stored(values.reshape(4, 6)))
    for weight, expected in [
        (vector.rows([3, 1]), values[[3, 1]]),
        (concatenate([vector, vector.times(2)]), np.concatenate([values, 2 * values])),
        (stack([vector, vector.map(np.sqrt)]).columns(range(0, 24, 2)), np.stack([values, np.sqrt(values)])[:, ::2]),
        (table.unstack()[2], values[12:18]),
        (vector.reshape(2, 3, 4).rows([2]), values.reshape(2, 3, 4)[:, [2]]),
    ]:
        np.testing.assert_array_equal(weight.load(Reader()), expected)
