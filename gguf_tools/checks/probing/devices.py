"""The devices of a build. llama.cpp falls back to the CPU in silence, so none is taken on trust."""

import re
from collections.abc import Sequence
from typing import NamedTuple

WEIGHTS_PLACED = re.compile(r"(\S+) model buffer size")
HOST_MEMORY = re.compile(r"CPU|AMX|_Host")


class Device(NamedTuple):
    name: str  # llama.cpp's, such as Vulkan0
    description: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.description})" if self.description else self.name


CPU = Device("CPU")


def named_gpu(name: str, gpus: Sequence[Device]) -> Device | None:
    return next((gpu for gpu in gpus if name.lower() in ("gpu", gpu.name.lower())), None)


def weights_reached_a_gpu(log: str) -> bool:
    """A buffer need not have its device's name, so any but the host's counts."""
    return not all(map(HOST_MEMORY.search, WEIGHTS_PLACED.findall(log)))
