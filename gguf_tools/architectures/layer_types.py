"""Models in which layers of full attention alternate with a cheaper kind."""

from gguf_tools.architectures.decoder import Decoder

FULL = "full_attention"


def full_layers(decoder: Decoder, other: str, period: int) -> list[bool]:
    """Whether each layer has full attention. Without `layer_types`, the last of every `period` has."""
    kinds = decoder.config.list_of("layer_types", str)
    if not kinds:
        return _every(period, decoder.layers)
    if len(kinds) != decoder.layers or not {FULL, other}.issuperset(kinds):
        raise decoder.config.invalid("layer_types", f"a list of {decoder.layers} items, each {FULL} or {other}")
    return [kind == FULL for kind in kinds]


def period_of(decoder: Decoder, full: list[bool]) -> int:
    """For the architectures that llama.cpp describes with this one number."""
    if True not in full:
        raise decoder.config.unsupported("layer_types", "llama.cpp needs at least one layer of full attention")
    period = full.index(True) + 1
    if full != _every(period, len(full)):
        raise decoder.config.unsupported("layer_types", "llama.cpp needs full attention at regular intervals")
    return period


def _every(period: int, layers: int) -> list[bool]:
    return [(index + 1) % period == 0 for index in range(layers)]
