"""Inkling 2: attention with a learned bias for each distance, short convolutions, and attention over earlier blocks."""

from dataclasses import dataclass

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.decoder import BACKBONES, TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, JoinedExperts, Mixture, Router, expert_count
from gguf_tools.architectures.parts.f32_slots import F32Slots
from gguf_tools.architectures.parts.general import Fixed, Keys
from gguf_tools.architectures.parts.layer_lists import layer_types
from gguf_tools.architectures.parts.mtp import not_run
from gguf_tools.architectures.parts.part import Network, Part, Rule, Tensors, integer, number, per_layer
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits
from gguf_tools.weights import Weight, concatenate

DEFAULTS = {
    "conv_kernel_size": 4,
    "d_rel": 16,
    "final_logit_softcapping": 30.0,
    "head_dim": 128,
    "log_scaling_alpha": 0.1,
    "log_scaling_n_floor": 128000,
    "max_position_embeddings": 1048576,
    "mlp_gate_softcap": 4.0,
    "mlp_up_softcap": 25.0,
    "n_layers_per_attn_res_block": 6,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "qk_l2_clip_threshold": 512**0.5,
    "rel_extent": 1024,
    "rel_l2_clip_threshold": 8.0,
    "rms_norm_eps": 1e-6,
    "route_scale": 8.0,
    "sliding_window_size": 1024,
    "swa_head_dim": 128,
    "swa_num_attention_heads": 48,
    "swa_num_key_value_heads": 8,
    "unpadded_vocab_size": 200058,
}
SPELLINGS = {
    "conv_kernel_size": ["conv_kernel_size", "sconv_kernel_size"],
    "max_position_embeddings": ["max_position_embeddings", "model_max_length"],
    "moe_intermediate_size": ["moe_intermediate_size", "intermediate_size"],
    "route_scale": ["route_scale", "routed_scaling_factor"],
    "sliding_window_size": ["sliding_window_size", "sliding_window"],
}
# Within a layer, each slot's published name, and the one that it has in a model of transformers.
NAMES = {
    "attn_norm": ("attn_norm.weight", "input_layernorm.weight"),
    **{f"attn_{of}_inp_norm": (f"{of}_input_norm.weight", f"{of}_input_layernorm.weight") for of in "qkv"},
    "attn_q": ("attn.wq_du.weight", "self_attn.q_proj.linear.weight"),
    "attn_q_clip": ("attn.q_l2_clip.scale", "self_attn.q_proj.norm.scale"),
    **{f"attn_{of}": (f"attn.w{of}_dv.weight", f"self_attn.{of}_proj.linear.weight") for of in "kv"},
    **{f"attn_{of}_conv": (f"attn.{of}_sconv.weight", f"self_attn.{of}_proj.sconv.conv1d.weight") for of in "kv"},
    **{f"attn_{of}_lags": (f"attn.{of}_sconv.static_w", f"self_attn.{of}_proj.sconv.static_weight") for of in "kv"},
    **{
        f"attn_{of}_conv_proj": (f"attn.{of}_sconv.weight_proj", f"self_attn.{of}_proj.sconv.weight_proj.weight")
        for of in "kv"
    },
    "attn_rel": ("attn.wr_du.weight", "self_attn.relative_position_bias.linear.weight"),
    "attn_rel_clip": ("attn.rel_l2_clip.scale", "self_attn.relative_position_bias.norm.scale"),
    "attn_rel_bias": ("attn.rel_logits_proj.proj", "self_attn.relative_position_bias.proj"),
    "attn_sink_proj": ("attn.attn_sink_proj.weight", "self_attn.sink_proj.weight"),
    "attn_gate": ("attn.gate_attn.weight", "self_attn.o_proj.gate_proj.weight"),
    "attn_output": ("attn.wo_ud.weight", "self_attn.o_proj.linear.weight"),
    "attn_post_conv": ("attn_sconv.weight", "post_attention_convolution.conv1d.weight"),
    "ffn_norm": ("mlp_norm.weight", "post_attention_layernorm.weight"),
    "ffn_post_conv": ("mlp_sconv.weight", "post_mlp_convolution.conv1d.weight"),
    "exp_probs_b": ("mlp.gate.bias", "mlp.gate.e_score_correction_bias"),
}
FULL, SLIDING = "hybrid", "hybrid_sliding"
KERNEL = integer("conv_kernel_size", least=2, most=64)
WINDOW, EXTENT, RELATIVE = integer("sliding_window_size"), integer("rel_extent"), integer("d_rel", most=4096)


def _take(scope: Scope, names: tuple[str, str], *shape: int) -> Weight:
    return scope.take(scope.stored(names), *shape)


def _slot(layer: Scope, slot: str, *shape: int) -> tuple[str, Weight]:
    return f"{slot}.weight", _take(layer, NAMES[slot], *shape)


def _convolution(net: Network, layer: Scope, slot: str, channels: int) -> tuple[str, Weight]:
    kernel = KERNEL(net.config)
    return f"{slot}.weight", _take(layer, NAMES[slot], channels, 1, kernel).reshape(channels, kernel)


def _sliding(net: Network) -> list[bool]:
    config = net.config
    if config.list_of("layer_types", str):
        return [kind == SLIDING for kind in layer_types(net, FULL, SLIDING)]
    listed = set(config.list_of("local_layer_ids", int))
    return [index in listed if "local_layer_ids" in config else (index + 1) % 6 > 0 for index in range(net.layers)]


def _heads(net: Network, slides: bool) -> Heads:
    own = {key: f"swa_{key}" for key in ("num_attention_heads", "num_key_value_heads", "head_dim")}
    return Heads.read(net.config.respelled(**own) if slides else net.config)


@dataclass(frozen=True)
class PaddedFrame(Frame):
    """The embedding and the head have more rows than there are tokens, and llama.cpp wants them all."""

    def ends(self, net: Network) -> Slots:
        rows, body = net.config.integer("vocab_size"), net.body
        yield "token_embd.weight", _take(body, ("embed.weight", "embed_tokens.weight"), rows, net.width)
        yield "token_embd_norm.weight", _take(body, ("embed_norm.weight", "embed_tokens.embed_norm.weight"), net.width)
        yield "output_res_query.weight", _take(body, ("attn_res.output_query", "final_input.query"), net.width)
        yield from net.norms(body, net.width, output_norm=self.norm)
        stored = net.source.peek("lm_head.weight")
        if stored and stored.shape[0] == net.vocabulary < rows:  # transformers holds no padding
            head = net.source.take("lm_head.weight", net.vocabulary, net.width)
            yield "output.weight", concatenate([head, *[head.rows(range(1))] * (rows - net.vocabulary)])
        else:
            head_scope = net.source.locate("weight", f"{body.prefix}unembed", "lm_head")
            yield "output.weight", head_scope.take("weight", rows, net.width)


@Rule
def unpadded_vocabulary(net: Network) -> None:
    tokens = net.config.integer("unpadded_vocab_size", most=net.vocabulary)
    net.keys |= {"vocab_size": net.vocabulary, "vocab_size_unpadded": tokens}
    net.vocabulary = tokens


class RelativeAttention(Part):
    def state(self, net: Network) -> None:
        config, sliding = net.config, net.once(_sliding)
        heads = [_heads(net, slides) for slides in sliding]
        if (growth := config.number("log_scaling_alpha", positive=False)) < 0:
            raise config.invalid("log_scaling_alpha", "0 or more")
        keys = {
            "head_count": per_layer([each.count for each in heads]),
            "head_count_kv": per_layer([each.kv_count for each in heads]),
            **dict.fromkeys(("key_length", "value_length"), _heads(net, slides=False).size),
            **dict.fromkeys(("key_length_swa", "value_length_swa"), _heads(net, slides=True).size),
            "sliding_window": WINDOW(config),
            "sliding_window_pattern": sliding,
            "relative_length": RELATIVE(config),
            "relative_extent": EXTENT(config),
        }
        net.keys |= {f"attention.{key}": value for key, value in keys.items()}
        net.keys |= {"attention.log_scale_alpha": growth, "rope.dimension_count": 0}

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        slides, width, relative = net.once(_sliding)[index], net.width, RELATIVE(net.config)
        heads, extent = _heads(net, slides), (WINDOW if slides else EXTENT)(net.config)
        for slot in ["attn_norm"] if slides else [f"attn_{of}_inp_norm" for of in "qkv"]:
            yield _slot(layer, slot, width)
        yield _slot(layer, "attn_q", heads.width, width)
        yield _slot(layer, "attn_q_clip", heads.count, heads.size)
        for slot in "attn_k", "attn_v":
            yield _slot(layer, slot, heads.kv_width, width)
            if slides:
                yield _convolution(net, layer, f"{slot}_conv", heads.kv_width)
            else:
                yield from self._varying_convolution(net, layer, slot, heads)
        yield _slot(layer, "attn_rel", heads.count * relative, width)
        yield _slot(layer, "attn_rel_clip", heads.count, relative)
        yield "attn_rel_bias.weight", _take(layer, NAMES["attn_rel_bias"], relative, extent).transpose()
        yield _slot(layer, "attn_sink_proj", heads.count, width)
        yield _slot(layer, "attn_gate", heads.width, width)
        yield _slot(layer, "attn_output", width, heads.width)
        yield _convolution(net, layer, "attn_post_conv", width)

    def _varying_convolution(self, net: Network, layer: Scope, slot: str, heads: Heads) -> Slots:
        """Each token adds taps of its own to the fixed ones, which are stored from the newest to the oldest."""
        kernel = KERNEL(net.config)
        by_lag = _take(layer, NAMES[f"{slot}_lags"], kernel, heads.kv_width)
        yield f"{slot}_conv.weight", by_lag.map(np.flipud).transpose()
        yield _slot(layer, f"{slot}_conv_proj", heads.kv_count * kernel, net.width)


@Tensors
def depth_queries(net: Network, layer: Scope, index: int) -> Slots:
    """They mix a block's input from the streams before it. Full attention has one for each of Q, K and V."""
    if index:
        names = f"attn_res.attn_queries.{index - 1}", f"layers.{index}.attention_input.query"
        shape = (net.width,) if net.once(_sliding)[index] else (3, net.width)
        yield "attn_res_query.weight", _take(net.body, names, *shape)
    names = f"attn_res.mlp_queries.{index}", f"layers.{index}.mlp_input.query"
    yield "ffn_res_query.weight", _take(net.body, names, net.width)


@Tensors
def around_experts(net: Network, layer: Scope, index: int) -> Slots:
    yield _slot(layer, "ffn_norm", net.width)
    yield "exp_probs_b.bias", _take(layer, NAMES["exp_probs_b"], expert_count(net.config))
    yield _convolution(net, layer, "ffn_post_conv", net.width)


class InterleavedExperts(JoinedExperts):
    """As published, the rows of the gate and of the up projection take turns."""

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if not layer.has("experts.w13_weight"):
            yield from super().slots(net, layer, index)
            return
        count, inner = expert_count(net.config), EXPERT_WIDTH(net.config)
        both = layer.take("experts.w13_weight", count, 2 * inner, net.width)
        yield "ffn_gate_up_exps.weight", both.rows(np.arange(2 * inner).reshape(inner, 2).T.ravel())
        yield "ffn_down_exps.weight", layer.take("experts.w2_weight", count, net.width, inner)


KEYS = Keys(
    {
        "attention.qk_clip": number("qk_l2_clip_threshold"),
        "attention.relative_clip": number("rel_l2_clip_threshold"),
        "attention.log_scale_floor": integer("log_scaling_n_floor", most=1 << 31),
        "shortconv.l_cache": KERNEL,
        "attn_res.block_size": integer("n_layers_per_attn_res_block", most=limits.LAYERS),
        "expert_weights_scale": number("route_scale"),
        "activation.situ_beta": number("mlp_gate_softcap"),
        "activation.situ_linear_beta": number("mlp_up_softcap"),
        "final_logit_softcapping": number("final_logit_softcapping"),
    }
)
DRAFTS = "mtp.", "markov_head", "nextn_predict"
CONVOLUTIONS = "attn_k_conv", "attn_v_conv", "attn_post_conv", "ffn_post_conv"
TINY = TINY_MIXTURE | {
    "num_hidden_layers": 2,
    "layer_types": [SLIDING, FULL],
    "unpadded_vocab_size": TINY_MIXTURE["vocab_size"],
    **{f"swa_{key}": TINY_MIXTURE[key] for key in ("num_attention_heads", "num_key_value_heads", "head_dim")},
}

INKLING2 = Decoder(
    "Inkling 2",
    "inkling2",
    ["Inkling2ForCausalLM", "Inkling2ForConditionalGeneration"],
    ["inkling2_text", "inkling2"],
    spellings=SPELLINGS,
    defaults=DEFAULTS,
    parts=[
        Fixed(q_bias=False, o_bias=False, use_value_norm_no_gamma=True, attn_res_normalize_values=True),
        Fixed(scoring_func="sigmoid", n_shared_experts=0, loop_config=None),
        unpadded_vocabulary,
        KEYS,
        depth_queries,
        RelativeAttention(),
        around_experts,
        Mixture([Router(), InterleavedExperts()]),
    ],
    inner_width=None,
    frame=PaddedFrame(bodies=["model.llm", *BACKBONES]),
    towers=[Tower("vision", ["visual", "vision_tower"])],
    mtp=not_run(in_body=DRAFTS, at_top=[*DRAFTS, *(f"model.{start}" for start in DRAFTS)]),
    traits=Traits(
        allowed_types=F32Slots(*CONVOLUTIONS, "attn_q_clip", "attn_rel_clip", "attn_rel_bias", "attn_res_query")
    ),
    tiny=TINY,
)

FAMILIES = [INKLING2]
