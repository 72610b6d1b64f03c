"""A rope for each kind of layer. That of full attention may space its frequencies over a head, and stop the lowest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.parts.rope import UNSCALED, read_rope
from gguf_tools.architectures.parts.windows import FULL, SLIDING, ropes_by_kind
from gguf_tools.storage import Settings
from gguf_tools.weights import constant

NEVER_TURNS = 1e30  # as the divisor of a frequency


def proportional_ropes(net: Network, default: Mapping[str, Any], full_size: int, sliding_size: int) -> None:
    """The sizes are those of a head. `default` has the parameters of a config that has none."""
    config = net.config
    config.expect("rope_scaling")
    by_kind = ropes_by_kind(config) or Settings(default, config.file)
    local = read_rope(config, sliding_size, {}, parameters=by_kind.section(SLIDING))
    parameters = by_kind.section(FULL)
    proportional = parameters.text("rope_type", "default") == "proportional"
    rope = read_rope(config, full_size, {"proportional": UNSCALED}, parameters=parameters, partial=proportional)
    divisors = np.full(full_size // 2, NEVER_TURNS)
    divisors[: rope.width // 2] = parameters.number("factor", 1.0) if proportional else 1
    net.slots["rope_freqs.weight"] = constant("config.json", divisors)
    net.keys |= {"rope.freq_base": rope.base, "rope.freq_base_swa": local.base, "rope.dimension_count": full_size}
