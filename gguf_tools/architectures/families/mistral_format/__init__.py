"""Any Mistral in the company's own format. Its settings and tensors are restated for the family that it belongs to."""

from gguf_tools.architectures.families.mistral4 import MISTRAL_LARGE3
from gguf_tools.architectures.families.mistral_format.names import VISION_MODULES, usual_name
from gguf_tools.architectures.families.mistral_format.params import as_transformers_has_it
from gguf_tools.architectures.families.mistral_format.tower import NATIVE_VISION
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.attention import Heads, paired_halves
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.registry import find_family
from gguf_tools.architectures.renaming import rename_weights
from gguf_tools.architectures.scope import Ledger, Scope
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

TOWERS = [
    Tower("vision", VISION_MODULES, NATIVE_VISION),
    Tower("audio", ["mm_whisper_embeddings.whisper_encoder", "mm_whisper_embeddings.audio_language_projection"]),
]


class MistralFormat(Family):
    has_layers = False

    def describe(self, source: Scope, config: Settings) -> Model:
        config = as_transformers_has_it(config)
        if "kv_lora_rank" not in config:
            _split_pairs(source.ledger, Heads.read(config).size)
        rename_weights(source.ledger, usual_name)
        if "chat_template.jinja" not in source.ledger.folder:
            source.warn("Mistral's own format has no chat template here. To chat, give one with --chat-template FILE.")
        is_like_large3 = config.text("model_type") in MISTRAL_LARGE3.model_types
        model = (MISTRAL_LARGE3 if is_like_large3 else find_family(config)).describe(source, config)
        for tower in self.towers:  # last, as that family may give another reason for the same tensors
            tower.leave_out(source)
        return model


def _split_pairs(ledger: Ledger, head_size: int) -> None:
    """Mistral rotates neighbouring rows, as llama.cpp does. The family expects halves, and will undo this."""
    for name, found in ledger.remaining.items():
        is_rotated = name.startswith("layers.") and name.endswith((".wq.weight", ".wk.weight"))
        if is_rotated and isinstance(found, Weight) and head_size % 2 == 0 and found.shape[0] % head_size == 0:
            ledger.remaining[name] = found.rows(paired_halves(found.shape[0] // head_size, head_size).argsort())


TINY_PARAMS = {
    "dim": 256,
    "hidden_dim": 256,
    "n_layers": 1,
    "n_heads": 4,
    "n_kv_heads": 2,
    "norm_eps": 1e-5,
    "vocab_size": 320,
}

FAMILIES = [MistralFormat("Mistral's own format", "llama", [], ["transformer"], tiny=TINY_PARAMS, towers=TOWERS)]
