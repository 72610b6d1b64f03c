"""Gemma 3n: four hidden states side by side (AltUp), per-layer embeddings, and later layers that share a KV cache.

llama.cpp takes most of its sizes for granted.
"""

import math
from statistics import NormalDist

from gguf_tools.architectures.decoder import TANH_GELU, TINY, Decoder
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.f32_slots import F32Slots
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import SANDWICH_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.own_inputs import OwnInputs
from gguf_tools.architectures.parts.part import Network, Part, Rule, Tensors, linear
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import SlidingWindow, TwoRopes
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits
from gguf_tools.storage import Settings

STATES, LAUREL_RANK, OWN_INPUT, CAP = 4, 64, 256, 30.0
PERIOD, CACHED_LAYERS, SPARSE_LAYERS, SPARSITY = 5, 20, 10, 0.95
DEFAULTS = {
    "head_dim": 256,
    "hidden_size": 2048,
    "hidden_size_per_layer_input": lambda _: OWN_INPUT,
    "final_logit_softcapping": CAP,
    "intermediate_size": 16384,
    "max_position_embeddings": 32768,
    "num_attention_heads": 8,
    "num_hidden_layers": 35,
    "num_key_value_heads": 2,
    "num_kv_shared_layers": 15,
    "rms_norm_eps": 1e-6,
    "sliding_window": 512,
    "tie_word_embeddings": True,
    "vocab_size": 262400,
}
COEFFICIENTS = {
    "altup_correct_coef": ("correction_coefs", STATES),
    "altup_predict_coef": ("prediction_coefs", STATES**2),
}


def inner_width(config: Settings) -> int:
    """The config may list it for each layer."""
    key = "intermediate_size"
    if not isinstance(config.values.get(key), list):
        return INNER_WIDTH(config)
    if len(widths := set(config.list_of(key, int))) != 1:
        raise config.unsupported(key, "llama.cpp needs the same width in all layers")
    return INNER_WIDTH(config.with_values(**{key: widths.pop()}))


@Rule
def cap(net: Network) -> None:
    key = "final_logit_softcapping"
    if net.config.values[key] != CAP:
        raise net.config.unsupported(key, f"llama.cpp always caps this model's logits at {CAP:g}")
    net.keys[key] = CAP


@Rule
def sparsity(net: Network) -> None:
    key, fixed = "activation_sparsity_pattern", [SPARSITY * (index < SPARSE_LAYERS) for index in range(net.layers)]
    if (net.config.list_of(key, float) or fixed * (net.layers > SPARSE_LAYERS)) != fixed:
        raise net.config.unsupported(key, f"llama.cpp has {SPARSITY} in the first {SPARSE_LAYERS} layers, and then 0")
    net.keys["activation_sparsity_scale"] = [NormalDist().inv_cdf(share) if share else -math.inf for share in fixed]


class SharingAttention(Attention):
    """llama.cpp wants K and V in the layers that borrow their cache too. transformers 5 does not save them there."""

    def state(self, net: Network) -> None:
        super().state(net)
        sharing = max(net.layers - CACHED_LAYERS, 0)
        if net.config.integer("num_kv_shared_layers", least=0) != sharing:
            raise net.config.unsupported(
                "num_kv_shared_layers", f"llama.cpp shares in all but the first {CACHED_LAYERS}"
            )
        net.keys["attention.shared_kv_layers"] = sharing

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, heads = layer.scope(self.module), Heads.read(net.config)
        if index < CACHED_LAYERS or scope.has("k_proj.weight"):
            yield from super().slots(net, layer, index)
            return
        yield from linear(scope, "q_proj", "attn_q", heads.width, net.width)
        yield from net.norms(scope, heads.size, attn_q_norm="q_norm")
        yield from linear(scope, "o_proj", "attn_output", net.width, heads.width)
        for unread in "attn_k.weight", "attn_v.weight", "attn_k_norm.weight":
            yield unread, net.slots[f"blk.0.{unread}"]


class AltUp(Part):
    """A layer computes the first state, and predicts and corrects the others."""

    def state(self, net: Network) -> None:
        Fixed(altup_num_inputs=STATES, altup_active_idx=0, altup_correct_scale=True).state(net)
        net.keys |= {"altup.active_idx": 0, "altup.num_inputs": STATES}
        for slot, name in ("altup_proj", "altup_projections"), ("altup_unembd_proj", "altup_unembed_projections"):
            net.slots[f"{slot}.weight"] = net.body.scope(name).take_each("weight", STATES - 1, net.width, net.width)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope = layer.scope("altup")
        yield from net.norms(scope, net.width, altup_router_norm="router_norm")
        yield from linear(scope, "modality_router", "altup_router", STATES, net.width)
        for slot, (name, rows) in COEFFICIENTS.items():
            yield from linear(scope, name, slot, rows, STATES)
        yield "altup_correct_scale.weight", scope.take("correct_output_scale", net.width)


@Tensors
def laurel(net: Network, layer: Scope, _: int) -> Slots:
    """A low-rank path around the attention."""
    scope = layer.scope("laurel")
    yield from linear(scope, "linear_left", "laurel_l", LAUREL_RANK, net.width)
    yield from linear(scope, "linear_right", "laurel_r", net.width, LAUREL_RANK)
    yield from net.norms(scope, net.width, laurel_post_norm="post_laurel_norm")


@Rule
def listed_windows(net: Network) -> None:
    """As llama.cpp's converter writes them. Only newer builds read the list."""
    net.keys["attention.sliding_window_pattern"] = [(index + 1) % PERIOD != 0 for index in range(net.layers)]


GEMMA3N = Decoder(
    "Gemma 3n",
    "gemma3n",
    ["Gemma3nForConditionalGeneration", "Gemma3nForCausalLM"],
    ["gemma3n", "gemma3n_text"],
    defaults=DEFAULTS,
    parts=[
        Fixed(laurel_rank=LAUREL_RANK, hidden_size_per_layer_input=OWN_INPUT, use_bidirectional_attention=False),
        cap,
        sparsity,
        SANDWICH_NORMS,
        SharingAttention(qk_norm="head"),
        TwoRopes(SlidingWindow(PERIOD, told="nothing"), bases=(1e6, 1e4)),
        listed_windows,
        FeedForward(inner_width),
        AltUp(),
        laurel,
        OwnInputs(text_only=True),
        Keys({"embedding_length_per_layer_input": OWN_INPUT}),
    ],
    activation=TANH_GELU,
    inner_width=None,
    towers=[Tower("vision", ["vision_tower", "embed_vision"]), Tower("audio", ["audio_tower", "embed_audio"])],
    traits=Traits(allowed_types=F32Slots(*COEFFICIENTS)),
    # The layers that share a cache treat a scale differently, so it needs some.
    tiny=TINY
    | {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    | {"num_hidden_layers": 25, "num_kv_shared_layers": 5, "vocab_size_per_layer_input": TINY["vocab_size"]},
)

FAMILIES = [GEMMA3N]
