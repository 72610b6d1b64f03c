"""What all recurrent mixers have."""

import numpy as np

from gguf_tools.architectures.scope import Scope, Slots, stand_in
from gguf_tools.gguf_file import Metadata
from gguf_tools.weights import Weight


def convolution(scope: Scope, channels: int, kernel: int, module: str = "conv1d") -> Weight:
    """Of each channel alone. MLX stores the last two axes the other way round."""
    shape = (kernel, 1) if is_from_mlx(scope, module) else (1, kernel)
    return scope.take(f"{module}.weight", channels, *shape).reshape(channels, kernel)


def biased_convolution(scope: Scope, channels: int, kernel: int, has_bias: bool) -> Slots:
    """llama.cpp always adds a bias in a Mamba mixer."""
    yield "ssm_conv1d.weight", convolution(scope, channels, kernel)
    yield "ssm_conv1d.bias", scope.take("conv1d.bias", channels) if has_bias else stand_in("config.json", (channels,))


def is_from_mlx(mixer: Scope, module: str = "conv1d") -> bool:
    stored = mixer.peek(f"{module}.weight")
    return stored is not None and stored.shape[-1] == 1


def decays(scope: Scope, *shape: int) -> Weight:
    return scope.take("A_log", *shape).map(lambda logs: -np.exp(logs))


def recurrence_keys(kernel: int, state: int, groups: int, steps: int, inner: int) -> Metadata:
    keys = {"conv_kernel": kernel, "state_size": state, "group_count": groups, "time_step_rank": steps}
    return {f"ssm.{key}": value for key, value in (keys | {"inner_size": inner}).items()}
