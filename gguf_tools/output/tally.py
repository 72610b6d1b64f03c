"""How far the writing has come."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gguf_tools.output.losses import Losses
from gguf_tools.weights import Loss


class Written(NamedTuple):
    """What one chunk put into one file."""

    file: int
    tensor: str
    size: int
    loss: Loss | None


@dataclass
class Tally:
    """It covers the first so many chunks, and adds them up in their order, so that its sums are always the same."""

    chunks: int
    sizes: list[int]  # by file, as is the next
    losses: list[Losses]

    @classmethod
    def empty(cls, files: int) -> "Tally":
        return cls(0, [0] * files, [{} for _ in range(files)])

    def add(self, chunk: Iterable[Written]) -> None:
        self.chunks += 1
        for file, tensor, size, loss in chunk:
            self.sizes[file] += size
            so_far = self.losses[file].get(tensor, Loss(0, 0))
            self.losses[file][tensor] = so_far and loss and so_far.plus(loss)

    def copy(self) -> "Tally":
        return Tally(self.chunks, list(self.sizes), list(map(dict, self.losses)))
