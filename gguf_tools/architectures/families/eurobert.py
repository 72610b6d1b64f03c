"""EuroBERT: Llama's layers, in which every token sees the whole text."""

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.bidirectional import BOTH_WAYS, ONLY_EMBEDS, Headless
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.rope import Rotary

EUROBERT = Decoder(
    "EuroBERT",
    "eurobert",
    ["EuroBertModel", "EuroBertForMaskedLM"],
    ["eurobert"],
    defaults={"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 1e4},
    parts=[BOTH_WAYS, Fixed(mlp_bias=False), PRE_NORMS, Attention(divides=True), Rotary(), FeedForward()],
    frame=Headless(),
    traits=ONLY_EMBEDS,
)

FAMILIES = [EUROBERT]
