"""EXAONE 3 and 3.5: Llama under GPT-2's names."""

from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Norms
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, Rotary

EXAONE3 = Decoder(
    "EXAONE 3",
    "exaone",
    ["ExaoneForCausalLM"],
    ["exaone"],
    spellings={
        "hidden_act": "activation_function",
        "num_hidden_layers": "num_layers",
        "rms_norm_eps": "layer_norm_epsilon",
    },
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 1e4, "tie_word_embeddings": True},
    parts=[
        Norms(attn_norm="ln_1", ffn_norm="ln_2"),
        Attention(module="attn.attention", names=Modules(output="out_proj")),
        Rotary(FREQUENCY_SCALINGS),
        FeedForward(names={"gate": "c_fc_0", "up": "c_fc_1", "down": "c_proj"}),
    ],
    frame=Frame(["transformer", ""], ["wte"], ["h"], "ln_f"),
)

FAMILIES = [EXAONE3]
