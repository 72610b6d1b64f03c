"""Baichuan 1 and 2: Llama with Q, K and V in one matrix. The 13B models have ALiBi in place of a rope."""

from collections.abc import Iterator

import numpy as np

from gguf_tools.architectures.decoder import TINY, Decoder, Frame
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.fused_attention import FusedAttention
from gguf_tools.architectures.parts.general import PRE_NORMS
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Array
from gguf_tools.weights import Weight, concatenate

LAYERS_BY_WIDTH = {4096: 32, 5120: 40}
VOCABULARY_OF_2 = 125696  # nothing else in the config tells the two generations apart
ROWS_AT_A_TIME = 256


@Rule
def published_depth(net: Network) -> None:
    depths = [LAYERS_BY_WIDTH[net.width]] if net.width in LAYERS_BY_WIDTH else LAYERS_BY_WIDTH.values()
    if net.layers not in depths:
        why = "llama.cpp goes by this number: 32 is the 7B model with its rope, and 40 the 13B model with ALiBi"
        raise net.config.unsupported("num_hidden_layers", why)


class NormalizedHead(Frame):
    """Baichuan 2 scales each row of its head to a length of one, whenever it is loaded."""

    def ends(self, net: Network) -> Slots:
        for slot, weight in super().ends(net):
            is_normalized = slot == "output.weight" and net.vocabulary == VOCABULARY_OF_2
            yield slot, concatenate(band.map(_unit_rows) for band in _bands(weight)) if is_normalized else weight


def _bands(matrix: Weight) -> Iterator[Weight]:
    """Small enough to be computed whole."""
    rows = range(matrix.shape[0])
    return (matrix.rows(rows[top : top + ROWS_AT_A_TIME]) for top in rows[::ROWS_AT_A_TIME])


def _unit_rows(values: Array) -> Array:
    return np.asarray(values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-12))


BAICHUAN = Decoder(
    "Baichuan",
    "baichuan",
    ["BaichuanForCausalLM", "BaiChuanForCausalLM"],
    ["baichuan"],
    spellings={"max_position_embeddings": ("max_position_embeddings", "model_max_length")},
    defaults={"max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "rope_theta": 1e4},
    parts=[
        published_depth,
        PRE_NORMS,
        FusedAttention(pair_halves=True, divides=True, fused="W_pack", grouped=False, apart=True),
        Rotary(),
        FeedForward(),
    ],
    frame=NormalizedHead(untied=True),
    # Narrow, as it has to be deep.
    tiny=TINY
    | {"num_hidden_layers": 32, "hidden_size": 64, "intermediate_size": 64, "head_dim": 16, "num_key_value_heads": 4},
)

FAMILIES = [BAICHUAN]
