"""What `inspect` and `verify` find. Plain data: it pickles, and `to_json` has a format number."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

from gguf_tools.report import Result

FORMAT = 1


@dataclass(frozen=True)
class Verdict:
    """What one llama.cpp build makes of a file."""

    build: str
    status: str  # "right", "wrong", "refused" or "unknown"
    problems: dict[str, tuple[str, ...]]  # the tensors that it gets wrong, by cause


@dataclass(frozen=True)
class InspectedTensor:
    name: str  # in GGUF
    shape: tuple[int, ...]
    scheme: str  # how it is stored
    size: int  # as it is stored, in bytes
    type: str  # in GGUF
    scales: tuple[float, ...]  # its global scale, or each expert's
    fate: str | None  # "trivial", "side tensor" or "folded"
    reason: str | None  # why a conversion would not keep its encoding


@dataclass(frozen=True)
class Inspection(Result):
    """For a checkpoint, types, fates and verdicts are those of the file that `target` would give."""

    path: str
    kind: str  # "checkpoint" or "gguf"
    architecture: str
    target: str | None  # None for another converter's file
    tensors: tuple[InspectedTensor, ...]  # without side tensors
    builds: tuple[Verdict, ...]
    notes: tuple[str, ...]
    towers: tuple[str, ...] = ()  # of a projector, each in a few words
    projector: "Inspection | None" = None  # the one that `mmproj` names or asks for
    base: str | None = None  # of an adapter's file, if `base` names one
    misfits: tuple[str, ...] = ()  # why either cannot run with this file

    @property
    def parameters(self) -> int:
        return sum(prod(tensor.shape) for tensor in self.tensors)

    @property
    def bits_per_weight(self) -> float:
        return 8 * sum(tensor.size for tensor in self.tensors) / max(self.parameters, 1)

    @property
    def schemes(self) -> dict[str, dict[str, float]]:
        """Largest first."""
        schemes: dict[str, dict[str, float]] = {}
        for tensor in self.tensors:
            sums = schemes.setdefault(tensor.scheme, {"tensors": 0, "parameters": 0, "size": 0})
            sums["tensors"] += 1
            sums["parameters"] += prod(tensor.shape)
            sums["size"] += tensor.size
            sums["bits_per_weight"] = 8 * sums["size"] / sums["parameters"]
        return dict(sorted(schemes.items(), key=lambda item: -item[1]["size"]))

    def to_dict(self) -> dict[str, Any]:
        sums = {"parameters": self.parameters, "bits_per_weight": self.bits_per_weight, "schemes": self.schemes}
        projector = self.projector and self.projector.to_dict()
        return {"format": FORMAT, **asdict(self), **sums, "projector": projector}


@dataclass(frozen=True)
class Fault:
    subject: str  # a tensor, a metadata key or the runtime
    kind: str  # one of those in docs/checking.md
    detail: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.kind}: {self.detail}"


@dataclass(frozen=True)
class Verification(Result):
    source: str
    output: str
    faults: tuple[Fault, ...]
    tensors: int  # that were compared
    keys: int
    errors: dict[str, float]  # for each type, the largest NMSE of a sound tensor
    target: str | None  # on which the side tensors were judged
    runtime: str | None  # that ran the file
    notes: tuple[str, ...]
    device: str | None = None  # on which it ran: "CPU", or a GPU such as "Vulkan0"
    device_error: float | None = None  # the NMSE of a GPU's logits against the CPU's, if both are finite

    @property
    def ok(self) -> bool:
        return not self.faults

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "ok": self.ok, **asdict(self)}
