"""Whisper, in the layout that transcribe.cpp loads."""

from gguf_tools import ggml, limits
from gguf_tools.architectures.families.whisper.mel import Frontend
from gguf_tools.architectures.families.whisper.vocabulary import speech_tokenizer
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.part import linear, norm
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model, Traits
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

# The stored attention modules of a layer, each with its slot and that of its norm.
ATTENTION = {
    "encoder": {"self_attn": ("attn", "norm_attn")},
    "decoder": {"self_attn": ("self_attn", "norm_self"), "encoder_attn": ("cross_attn", "norm_cross")},
}
KERNEL = 3
ALLOWED_TYPES: dict[str, tuple[ggml.TensorType, ...]] = {
    **dict.fromkeys(("enc.conv.0.weight", "enc.conv.1.weight"), (ggml.F32, ggml.F16)),
    **dict.fromkeys(("enc.pos_emb.weight", "dec.pos_emb.weight"), (ggml.F32,)),
}
TRAITS = Traits(runtime="transcribe.cpp", allowed_types=ALLOWED_TYPES)


class Whisper(Family):
    def describe(self, source: Scope, config: Settings) -> Model:
        config = config.with_defaults(num_mel_bins=80, max_source_positions=1500, max_target_positions=448)
        for key, value in {"activation_function": "gelu", "scale_embedding": False}.items():
            if config.values.get(key, value) != value:
                raise config.unsupported(key, "transcribe.cpp runs Whisper only with its default")
        width, mels = config.integer("d_model"), config.integer("num_mel_bins", most=1024)
        heard, written = config.integer("max_source_positions"), config.integer("max_target_positions")
        vocabulary = config.integer("vocab_size", most=limits.VOCABULARY)
        frontend = Frontend.read(source.ledger.folder, mels, 2 * heard)

        body = source.locate("encoder.conv1.weight", "model", "")
        slots = frontend.slots | {
            "enc.conv.0.weight": body.take("encoder.conv1.weight", width, mels, KERNEL),
            "enc.conv.0.bias": body.take("encoder.conv1.bias", width),
            "enc.conv.1.weight": body.take("encoder.conv2.weight", width, width, KERNEL),
            "enc.conv.1.bias": body.take("encoder.conv2.bias", width),
            "enc.pos_emb.weight": body.take("encoder.embed_positions.weight", heard, width),
            "dec.pos_emb.weight": body.take("decoder.embed_positions.weight", written, width),
            "dec.token_embd.weight": body.take("decoder.embed_tokens.weight", vocabulary, width),
        }
        _drop_head(source, config, slots["dec.token_embd.weight"])
        keys: Metadata = {
            "encoder.num_mel_bins": mels,
            "encoder.max_source_positions": heard,
            "decoder.max_target_positions": written,
            "decoder.vocab_size": vocabulary,
            "decoder.tie_word_embeddings": True,
            "decoder.scale_embedding": False,
        }
        for half in ATTENTION:
            layers, inner = config.integer(f"{half}_layers", most=limits.LAYERS), config.integer(f"{half}_ffn_dim")
            heads = config.integer(f"{half}_attention_heads")
            if width % heads:
                raise config.invalid(f"{half}_attention_heads", f"a divisor of d_model ({width})")
            sizes: Metadata = {
                "n_layers": layers,
                "n_heads": heads,
                "ffn_dim": inner,
                "d_model": width,
                "activation": "gelu",
            }
            keys |= {f"{half}.{key}": value for key, value in sizes.items()}
            for index in range(layers):
                block = _block(body.scope(f"{half}.layers.{index}"), ATTENTION[half], width, inner)
                slots |= {f"{half[:3]}.blocks.{index}.{name}": weight for name, weight in block}
            slots |= norm(body.scope(half), "layer_norm", f"{half[:3]}.final_norm", width, bias=True)

        metadata = {f"stt.whisper.{key}": value for key, value in keys.items()} | frontend.metadata
        return Model("whisper", metadata, slots, vocabulary, TRAITS)


def _block(layer: Scope, attention: dict[str, tuple[str, str]], width: int, inner: int) -> Slots:
    for name, (slot, norm_slot) in attention.items():
        yield from norm(layer, f"{name}_layer_norm", norm_slot, width, bias=True)
        for part in ("q", "k", "v", "out"):
            yield from linear(layer, f"{name}.{part}_proj", f"{slot}.{part}", width, width, bias=part != "k")
    yield from norm(layer, "final_layer_norm", "norm_ffn", width, bias=True)
    yield from linear(layer, "fc1", "ffn.fc1", inner, width, bias=True)
    yield from linear(layer, "fc2", "ffn.fc2", width, inner, bias=True)


def _drop_head(source: Scope, config: Settings, embedding: Weight) -> None:
    """The embedding is also the head. Any other head is left for the accounting to refuse."""
    if (head := source.peek("proj_out.weight")) and head.is_copy_of(embedding):
        source.drop("proj_out.weight", "a copy of the embedding, to which the head is tied")
    elif not config.flag("tie_word_embeddings", True):
        raise config.unsupported("tie_word_embeddings", "transcribe.cpp uses the embedding as the head")


TINY = {
    "vocab_size": 320,
    "d_model": 256,
    **{f"{half}_layers": 1 for half in ATTENTION},
    **{f"{half}_attention_heads": 4 for half in ATTENTION},
    **{f"{half}_ffn_dim": 256 for half in ATTENTION},
}

FAMILIES = [
    Whisper(
        "Whisper",
        "whisper",
        ["WhisperForConditionalGeneration"],
        ["whisper"],
        tiny=TINY,
        traits=TRAITS,
        tokenizer=speech_tokenizer,
    )
]
