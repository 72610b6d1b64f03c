"""--size and --bits: the plan with the least expected harm whose files, headers and all, are within a size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil, inf

import numpy as np

from gguf_tools import ggml
from gguf_tools.encoders.libggml import GgmlQuantizer, find_quantizer
from gguf_tools.errors import OptionError, in_bytes
from gguf_tools.gguf_file import padded
from gguf_tools.model import Model
from gguf_tools.output_types import FROM_GGML
from gguf_tools.pipeline.layouts import layouts_of
from gguf_tools.pipeline.samples import Effort, Measures, measure
from gguf_tools.planning import Plan, PlannedTensor, TypePolicy, make_plan
from gguf_tools.planning.budget import Offer, share_out
from gguf_tools.planning.ladder import ladder
from gguf_tools.planning.sensitivity import sensitivities
from gguf_tools.progress import Watch, among_threads
from gguf_tools.storage import Reader
from gguf_tools.targets.target import target_for

NEAR = 0.98  # of the size; a smaller file is pointed out
REACH = 1.25  # bits below the mean, within which codebooks are tried first: ggml takes seconds to set up each

Types = Mapping[str, ggml.TensorType]
Ladders = Mapping[str, Sequence[ggml.TensorType]]


class Sizer:
    def __init__(self, model: Model, policy: TypePolicy) -> None:
        self.model, self.policy, writing = model, policy, policy.writing
        self.largest = self._plan({})
        self.tensors = {tensor.name: tensor for tensor in self.largest.tensors}
        self.weights = max(1, sum(each.weight.size for name, each in self.tensors.items() if name in model.slots))
        self.limit = writing.size or int(writing.bits * self.weights / 8)

    def plan(self, threads: int, watch: Watch) -> Plan:
        if self._size(self.largest) <= self.limit:
            return self._noted(self.largest, "Nothing is rounded to make it fit")
        for least_bits in (inf,) if self.policy.writing.runtime is None else (self._bits(self.limit) - REACH, 0):
            ladders, smallest = self._ladders(least_bits)
            if self._size(smallest) <= self.limit:
                break
        else:
            raise self._too_small(smallest)
        codebooks = sorted({kind for kinds in ladders.values() for kind in kinds if kind.name in FROM_GGML})
        quantizer = find_quantizer(self.policy.writing.runtime, codebooks) if codebooks else None
        plan = self._fit(self._measure(ladders, quantizer, threads, watch), smallest)
        named = replace(plan, file_type=f"{plan.file_type}-{self._bits(self._size(plan)):.2f}bpw")
        return self._noted(named, "No choice of types that comes nearer was found")

    def _ladders(self, least_bits: float) -> tuple[Ladders, Plan]:
        """For each tensor that takes the type that it is given; and the plan with the smallest of each."""
        target = target_for(self.model, self.policy.writing.target)
        ladders = {name: ladder(each, target, self.policy, least_bits) for name, each in self.tensors.items()}
        lowest = {name: kinds[0] for name, kinds in ladders.items() if kinds and not self.policy.override(name)}
        plan = self._plan(lowest)
        obeyed = {each.name: each.type for each in plan.tensors if each.type == lowest.get(each.name)}
        return {name: ladders[name] for name in obeyed}, plan if obeyed == lowest else self._plan(obeyed)

    def _measure(
        self, ladders: Ladders, quantizer: GgmlQuantizer | None, threads: int, watch: Watch
    ) -> dict[str, Measures]:
        effort, imatrix, found = Effort.among(len(ladders)), self.policy.imatrix, {}

        def work(names: Iterator[str]) -> None:
            with Reader() as reader, np.errstate(all="ignore"):
                for name in names:
                    weight = self.tensors[name].weight
                    entry = imatrix.entry(name, weight.shape) if imatrix else None
                    with reader.frame():
                        found[name] = measure(weight, entry, ladders[name], effort, quantizer, reader)

        among_threads(ladders, work, threads, watch.check)
        return {name: found[name] for name in ladders}

    def _fit(self, measured: Mapping[str, Measures], smallest: Plan) -> Plan:
        """Headers and side tensors depend a little on the choice, so what it takes too much is taken off again."""
        loudness = {name: each.loudness for name, each in measured.items() if each.loudness is not None}
        sensitivity = sensitivities(self.model, list(measured), loudness)
        offers = [_offers(self.tensors[name], each, sensitivity[name]) for name, each in measured.items()]
        budget = self.limit - self._size(smallest)
        budget += sum(padded(tensor.entry.nbytes) for tensor in smallest.tensors if tensor.name in measured)
        while True:
            picks = share_out(offers, budget)
            chosen = zip(measured.items(), picks, strict=True)
            plan = self._plan({name: [*each.errors][at] for (name, each), at in chosen if at < len(each.errors)})
            if (excess := self._size(plan) - self.limit) <= 0:
                return plan
            if not any(picks):
                raise self._too_small(plan)
            budget = sum(own[at].size for own, at in zip(offers, picks, strict=True)) - excess

    def _plan(self, types: Types) -> Plan:
        return make_plan(self.model, replace(self.policy, sized=types))

    def _size(self, plan: Plan) -> int:
        return sum(layout.size for layout in layouts_of(plan, self.policy.writing))

    def _bits(self, size: int) -> float:
        return 8 * size / self.weights

    def _noted(self, plan: Plan, cause: str) -> Plan:
        if (size := self._size(plan)) >= NEAR * self.limit:
            return plan
        notice = f"The file takes {in_bytes(size)}, {size / self.limit:.1%} of what {self.policy.size_flag} allows."
        return replace(plan, notices=(*plan.notices, f"{notice} {cause}."))

    def _too_small(self, smallest: Plan) -> OptionError:
        writing, size = self.policy.writing, self._size(smallest)
        least = size if writing.size else ceil(100 * self._bits(size + 1)) / 100
        has_all = writing.runtime is not None and writing.imatrix is not None
        could_shrink = not has_all and any(tensor.type.name in ("Q2_K", "IQ3_S") for tensor in smallest.tensors)
        return OptionError(
            f"{self.policy.size_flag}: is too small. With the smallest types, this model takes {in_bytes(size)}, "
            f"or {self._bits(size):.2f} bits a weight. Give {least} or more"
            f"{'; or give --runtime and --imatrix, which allow the codebook types' * could_shrink}."
        )


def _offers(tensor: PlannedTensor, measures: Measures, sensitivity: float) -> list[Offer]:
    """The last is the tensor as it is."""
    size = tensor.weight.size
    rounded = (Offer(padded(kind.bytes_for(size)), sensitivity * error) for kind, error in measures.errors.items())
    return [*rounded, Offer(padded(tensor.entry.nbytes), 0)]
