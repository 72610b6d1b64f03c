"""What a conversion will do, or did. Plain data: it pickles, and `to_json` has a format number."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

FORMAT = 1


class Result(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1)


@dataclass(frozen=True)
class TensorReport:
    name: str
    shape: tuple[int, ...]
    type: str
    size: int  # in bytes
    scheme: str  # how the source stores it
    scale: str | None  # its global scale's fate: "trivial", "side tensor" or "folded"
    reason: str | None  # why a quantized weight did not keep its encoding
    error: float | None  # the NMSE of a folded 4-bit weight, measured while it was written


@dataclass(frozen=True)
class Report(Result):
    source: str
    outputs: tuple[Path, ...]
    written: bool
    size: int  # in bytes
    architecture: str
    file_type: str
    target: str
    oldest_build: str
    tensors: tuple[TensorReport, ...]
    dropped: dict[str, tuple[str, ...]]  # stored tensors that are left out, by reason
    warnings: tuple[str, ...]
    projector: "Report | None" = None  # of the file that `mmproj` asked for
    weight_error: float | None = None  # the relative root mean square error of the rounded tensors, if measured
    resumed: int = 0  # bytes that an earlier run had written
    others: tuple["Report", ...] = ()  # one for each further type that `outtype` lists

    @property
    def output(self) -> Path | None:
        """The file to load. None if the output was a stream."""
        return self.outputs[0] if self.outputs else None

    @property
    def types(self) -> dict[str, dict[str, int]]:
        """The number of tensors and their size for each type, largest first."""
        sizes: Counter[str] = Counter()
        for tensor in self.tensors:
            sizes[tensor.type] += tensor.size
        counts = Counter(tensor.type for tensor in self.tensors)
        return {name: {"tensors": counts[name], "size": size} for name, size in sizes.most_common()}

    @property
    def scales(self) -> dict[str, int]:
        """How many weights' global scales met each fate."""
        fates = Counter(tensor.scale for tensor in self.tensors)
        return {fate: fates[fate] for fate in ("side tensor", "trivial", "folded")}

    def to_dict(self) -> dict[str, Any]:
        outputs = [str(path) for path in self.outputs]
        content = {"format": FORMAT, **asdict(self), "outputs": outputs, "types": self.types, "scales": self.scales}
        del content["projector"], content["others"]
        content |= {"projector": self.projector.to_dict()} if self.projector else {}
        return content | ({"others": [other.to_dict() for other in self.others]} if self.others else {})


def as_one(reports: Sequence[Report]) -> Report:
    return replace(reports[0], others=tuple(reports[1:]))
