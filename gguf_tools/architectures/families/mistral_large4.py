"""Mistral Large 4: sparse latent attention with learned frequencies, whose layers may lack rope or borrow a cache."""

import math

import numpy as np

from gguf_tools.architectures.decoder import TINY_LATENT, Frame
from gguf_tools.architectures.families.mistral_format.names import VISION_MODULES, usual_name
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys, capped_logits
from gguf_tools.architectures.parts.indexer import TINY_INDEXER, Indexer, IndexerHeads, listed_owners
from gguf_tools.architectures.parts.latent_attention import ROTATED, LatentAttention, LatentHeads
from gguf_tools.architectures.parts.mtp import not_run
from gguf_tools.architectures.parts.part import Network, integer, norm, number
from gguf_tools.architectures.parts.rope import YARN_KEYS, Rope, Rotary, Scaling, yarn, yarn_attention_factor
from gguf_tools.architectures.parts.routing import SOFTMAX_MIXTURE
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.renaming import RenamingDecoder
from gguf_tools.architectures.scope import Scope, Slots

DEFAULTS = {
    "final_logit_softcapping": 30.0,
    "first_k_dense_replace": 1,
    "index_head_dim": 128,
    "index_n_heads": 32,
    "index_topk": 2048,
    "kv_lora_rank": 512,
    "max_position_embeddings": 1048576,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 4,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "routed_scaling_factor": 1.0,
    "v_head_dim": 128,
}
ROPE = {"rope_type": "yarn", "factor": 2048, "original_max_position_embeddings": 512, "attention_factor": 1}


def _rotating(net: Network) -> list[bool]:
    """Despite its name, no_rope_layers has 1 for a layer with rope."""
    config, period = net.config, net.config.integer("no_rope_layer_interval", 4)
    marks = config.list_of("no_rope_layers", int) or [int((index + 1) % period > 0) for index in range(net.layers)]
    if len(marks) < net.layers or not {0, 1}.issuperset(marks):
        raise config.invalid("no_rope_layers", f"a list of {net.layers} items, each 0 or 1")
    return [mark == 1 for mark in marks[: net.layers]]


def _cache_sources(net: Network) -> list[int]:
    sources, rotating = net.config.list_of("kv_source_layers", int) or list(range(net.layers)), net.once(_rotating)
    if len(sources) != net.layers or not all(
        0 <= source <= index and sources[source] == source and rotating[source] == rotating[index]
        for index, source in enumerate(sources)
    ):
        expected = f"such that each of {net.layers} layers has its own cache, or that of an earlier one of its kind"
        raise net.config.invalid("kv_source_layers", expected)
    return sources


def _softmax_scaling(scope: Scope, slot: str, heads: int) -> Slots:
    """Each head's queries grow with the logarithm of their position."""
    yield f"{slot}.weight", scope.take("softmax_scaling.scale", heads)
    yield f"{slot}.bias", scope.take("softmax_scaling.bias", heads)


class ScaledAttention(LatentAttention):
    def state(self, net: Network) -> None:
        super().state(net)
        net.keys |= {"attention.rope_pattern": net.once(_rotating), "attention.kv_source_map": net.once(_cache_sources)}

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        yield from super().slots(net, layer, index)
        yield from _softmax_scaling(layer.scope(self.module), "attn_ssmax", self.shape(net, index).heads)

    def shape(self, net: Network, index: int) -> LatentHeads:
        shape = super().shape(net, index)
        return shape if net.once(_rotating)[index] else shape._replace(unrotated=shape.key_size, rotated=0)

    def latent(self, net: Network, scope: Scope, shape: LatentHeads, index: int) -> Slots:
        if net.once(_cache_sources)[index] == index:
            yield from super().latent(net, scope, shape, index)


class ScaledIndexer(Indexer):
    def tensors(self, net: Network, scope: Scope, shape: IndexerHeads) -> Slots:
        yield from super().tensors(net, scope, shape)
        yield from norm(scope, "q_input_norm", "indexer.q_norm", net.width, bias=True)
        yield from _softmax_scaling(scope, "indexer.ssmax", shape.heads)


def _yarn_of_rotated_values(rope: Rope) -> None:
    yarn(rope)
    rope.parameters.expect("mscale_all_dim", 0)
    if math.isclose(yarn_attention_factor(rope), 1):  # which llama.cpp's converter says in this way
        rope.metadata.pop("rope.scaling.attn_factor", None)
        rope.metadata["rope.scaling.yarn_log_multiplier"] = 1.0


def _learned_frequencies(net: Network, rope: Rope) -> None:
    """The source multiplies by exp(alpha), and llama.cpp divides."""
    net.slots["rope_freqs.weight"] = net.body.take("rotary_emb.alpha", rope.width // 2).map(lambda x: np.exp(-x))


MISTRAL_LARGE4 = RenamingDecoder(
    "Mistral Large 4",
    "mistral-large4",
    ["MistralLarge4ForConditionalGeneration"],
    ["mistral_large4", "mistral_large4_text"],
    renaming=usual_name,
    defaults=DEFAULTS,
    parts=[
        Fixed(q_lora_rank=None, rope_interleave=True, norm_topk_prob=True),
        PRE_NORMS,
        ScaledAttention(fixed_epsilon=False),
        Rotary(
            {"yarn": Scaling(_yarn_of_rotated_values, YARN_KEYS)}, default=ROPE, size=ROTATED, then=_learned_frequencies
        ),
        ScaledIndexer(listed_owners, query_width=integer("hidden_size")),
        Keys({"attention.layer_norm_epsilon": number("indexer_norm_eps", 1e-6)}),
        dense_as_listed,
        SOFTMAX_MIXTURE,
        capped_logits,
    ],
    inner_width=None,
    frame=Frame(untied=True),
    towers=[Tower("vision", VISION_MODULES), Tower("vision", ["vision_tower", "multi_modal_projector"])],
    mtp=not_run(at_top=["mtp_"]),
    tiny=TINY_LATENT | TINY_INDEXER | {"q_lora_rank": None, "no_rope_layers": [1, 0]},
)

FAMILIES = [MISTRAL_LARGE4]
