"""What all recurrent mixers have."""

import numpy as np

from gguf_tools.architectures.scope import Scope
from gguf_tools.gguf_file import Metadata
from gguf_tools.weights import Weight


def convolution(scope: Scope, channels: int, kernel: int) -> Weight:
    """Of each channel alone. MLX stores the last two axes the other way round."""
    shape = (kernel, 1) if is_from_mlx(scope) else (1, kernel)
    return scope.take("conv1d.weight", channels, *shape).reshape(channels, kernel)


def is_from_mlx(mixer: Scope) -> bool:
    stored = mixer.peek("conv1d.weight")
    return stored is not None and stored.shape[-1] == 1


def decays(scope: Scope, *shape: int) -> Weight:
    return scope.take("A_log", *shape).map(lambda logs: -np.exp(logs))


def recurrence_keys(kernel: int, state: int, groups: int, steps: int, inner: int) -> Metadata:
    keys = {"conv_kernel": kernel, "state_size": state, "group_count": groups, "time_step_rank": steps}
    return {f"ssm.{key}": value for key, value in (keys | {"inner_size": inner}).items()}
