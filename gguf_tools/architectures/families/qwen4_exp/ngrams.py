"""A second embedding, of the last few tokens. Each head hashes them to a row in its own stretch of one huge table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, count, islice
from math import isqrt

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.parts.part import Network, Part, integer, linear
from gguf_tools.architectures.parts.recurrence import convolution
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight, concatenate

STREAMS = integer("hc_count", least=2, most=64)
KERNEL = integer("ple_conv_kernel_size", 4, least=2, most=64)
LONGEST, MOST_HEADS, MOST_ROWS = 8, 64, (1 << 31) - 1  # in llama.cpp
DERIVED = "the constants of the n-gram hash, which follow from the config"


@dataclass(frozen=True)
class NGrams(Part):
    attending: Callable[[Network], list[bool]]

    def state(self, net: Network) -> None:
        config, listed = net.config, _layers(net.config)
        if not listed:
            return
        if len(listed) > 1:
            raise config.unsupported("ple_layer_ids", "llama.cpp has n-gram embeddings in only one layer")
        (layer,) = listed
        if not 0 <= layer < net.layers or net.once(self.attending)[layer]:
            raise config.invalid("ple_layer_ids", "layers of linear attention, counted from 1")
        if config.integer("ple_embed_dim", net.width) != net.width:
            raise config.unsupported("ple_embed_dim", "llama.cpp needs it to equal hidden_size")

        length, each = config.integer("ngram_size", 3, least=2, most=LONGEST), config.integer("heads_per_ngram", 8)
        heads = (length - 1) * each
        if heads > MOST_HEADS or net.width % heads:
            raise config.invalid("heads_per_ngram", f"such that at most {MOST_HEADS} heads share hidden_size evenly")
        scope, sizes = net.body.scope(f"layers.{layer}.ple.ple_embedding"), _head_sizes(config, heads)
        net.slots["per_layer_token_embd.weight"] = _table(config, scope, sum(sizes), net.width // heads)
        for name in "layer_multipliers", "ngram_heads_offsets", "ngram_heads_vocab_sizes":
            scope.drop(name, DERIVED)
        keys: Metadata = {
            "layers": [layer],
            "ngram_size": length,
            "heads_per_ngram": each,
            "conv_kernel": KERNEL(config),
            **_tokens(config),
            "layer_multipliers": np.array(_multipliers(net, length), np.uint64),
            "head_offsets": np.array([0, *accumulate(sizes[:-1])], np.uint64),
            "head_vocab_sizes": np.array(sizes, np.uint64),
        }
        net.keys |= {f"ple.{key}": value for key, value in keys.items()}
        net.keys["embedding_length_per_layer_input"] = net.width // heads

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if index not in _layers(net.config):
            return
        scope, streams = layer.scope("ple"), STREAMS(net.config) * net.width
        yield from linear(scope, "key_proj", "ple_key", streams, net.width)
        yield from linear(scope, "value_proj", "ple_value", net.width, net.width)
        yield from net.norms(scope, streams, **{f"ple_norm_{of}": f"norm_{of}" for of in ("key", "query", "conv")})
        yield "ple_conv1d.weight", convolution(scope, streams, KERNEL(net.config))


def _layers(config: Settings) -> set[int]:
    return {number - 1 for number in config.list_of("ple_layer_ids", int)}


def _tokens(config: Settings) -> Metadata:
    """No n-gram reaches back over the first of the end tokens."""
    if isinstance(ends := config.values.get("eos_token_id"), list):
        config = config.with_values(eos_token_id=next(iter(ends), None))
    keys = ["eos_token_id", *["image_token_id"] * ("image_token_id" in config)]
    return {key: config.integer(key, least=0, most=limits.VOCABULARY) for key in keys}


def _table(config: Settings, scope: Scope, used_rows: int, width: int) -> Weight:
    rows = used_rows + -used_rows % config.integer("make_ngram_vocab_size_divisible_by", 128)
    if rows > MOST_ROWS:
        raise config.unsupported("ngram_vocab_size_base", f"llama.cpp's table has at most {MOST_ROWS:,} rows")
    if scope.peek("ngram_embedding.weight"):
        return scope.take("ngram_embedding.weight", rows, width)
    step = -(-rows // config.integer("split_ngram_parts", 512, most=limits.SHARDS))
    return concatenate(
        scope.take(f"ngram_embedding.shard_{shard}.weight", min(step, rows - start), width)
        for shard, start in enumerate(range(0, rows, step))
    )


def _head_sizes(config: Settings, heads: int) -> list[int]:
    """Successive primes."""
    numbers = count(config.integer("ngram_vocab_size_base", 20_000_000, least=2, most=MOST_ROWS))
    primes = (number for number in numbers if all(number % divisor for divisor in range(2, isqrt(number) + 1)))
    return list(islice(primes, heads))


def _multipliers(net: Network, length: int) -> list[int]:
    """Odd, and so small that their product with any token fits a signed 64-bit number."""
    bound = ((1 << 63) - 1) // net.vocabulary // 2
    draws = _splitmix64(net.config.integer("seed", 1234, least=0, most=1 << 63))
    return [2 * (draw % bound) + 1 for draw in islice(draws, length)]


def _splitmix64(seed: int) -> Iterator[int]:
    """The random generator of that name, without its first number."""
    gamma, modulus = 0x9E3779B97F4A7C15, 1 << 64
    for state in count(seed + 2 * gamma, gamma):
        value = state % modulus
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            value = (value ^ value >> shift) * factor % modulus
        yield value ^ value >> 31
