"""Finds out what a runtime does with an adapter in each slot, by holding it against twins."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.probing.runtime import CPU
from gguf_tools.checks.probing.specimen import ScratchFile, Tensor, Tensors, floats, generator
from gguf_tools.checks.probing.trial import VISIBLE, Trial, distance
from gguf_tools.model import slot_of
from gguf_tools.storage import Array
from gguf_tools.targets.builds import Effect, PairEffect

NO_PROJECTION = re.compile(r"norm|conv|position_embd|token_types")
# Of the distance between the twins. A runtime sums a pair apart from its weight, which rounds otherwise: up to 2e-4 of
# that distance, by the processor. A pair that is applied wrongly was never nearer than 0.2.
SAME = 1e-2
# The type in which a weight may have a side tensor that counts, by what the build does with one.
BESIDE = {Effect.ONCE: ggml.F32, Effect.AFTER_BIAS: ggml.F32, Effect.ONLY_NVFP4: ggml.NVFP4}


class PairTrial:
    def __init__(self, trial: Trial) -> None:
        # Every device runs the same graph, and a GPU's rounding would hide the differences.
        self.trial, self.specimen = trial if trial.device == CPU else trial.on_cpu(), trial.specimen
        self._file = ScratchFile(trial.runtime.folder / "adapter.gguf")
        self.slots: dict[str, list[str]] = {}
        for name, (entry, _) in self.specimen.tensors.items():
            is_matrix = name.endswith(".weight") and len(entry.shape) in (2, 3) and not NO_PROJECTION.search(name)
            if is_matrix and not self.specimen.model.only_drafts(name):
                self.slots.setdefault(slot_of(name), []).append(name)

    def effects(self, scales: Mapping[str, Effect], skipped: Collection[str]) -> Iterator[tuple[str, PairEffect]]:
        for slot in self.slots.keys() - skipped:
            effect = self._effect(self.slots[slot])
            if effect is PairEffect.APPLIED and self._is_ignored_in_a_layer(self.slots[slot]):
                effect = PairEffect.IGNORED
            if effect is PairEffect.APPLIED and (kind := BESIDE.get(scales.get(slot, Effect.UNKNOWN))):
                effect = self._beside_a_side_tensor(self.slots[slot], kind, scales[slot] is Effect.AFTER_BIAS)
            yield slot, effect

    def _is_ignored_in_a_layer(self, names: Collection[str]) -> bool:
        """Which a louder layer of another kind would hide."""
        idle = (name for name in names if distance(self._logits({}, [name]), self.trial.plain) <= VISIBLE)
        return len(names) > 1 and any(self._effect([name]) is PairEffect.IGNORED for name in idle)

    def _effect(self, names: Collection[str]) -> PairEffect:
        sums = {}
        for name in names:
            product = np.matmul(*self._pair(name))
            sums[name] = floats(name, self.specimen.tensors[name].data.reshape(product.shape) + product)
        twins = {PairEffect.APPLIED: self.trial.logits(sums), PairEffect.IGNORED: self.trial.plain}
        return _like(self._logits({}, names), twins)

    def _beside_a_side_tensor(self, names: Collection[str], kind: ggml.TensorType, in_bias: bool) -> PairEffect:
        folded = self.trial.twin(names, kind, 1, in_bias)
        twins = {PairEffect.APPLIED: self._logits(folded, names), PairEffect.SCALED: self._logits(folded, names, True)}
        beside = self.trial.twin(names, kind, 0, 0) | self.trial.sides(names, with_inputs=False)
        return _like(self._logits(beside, names), twins)

    def _pair(self, name: str) -> tuple[Array, Array]:
        *stack, rows, columns = self.specimen.tensors[name].entry.shape
        random = generator(f"{name}.lora")
        return random.normal(0, 0.5, (*stack, rows, 1)), random.normal(0, columns**-0.5, (*stack, 1, columns))

    def _logits(self, changes: Tensors, names: Collection[str], is_scaled: bool = False) -> Array | None:
        halves: list[Tensor] = []
        for name in names:
            up, down = self._pair(name)
            up = up * self.specimen.scales(name).reshape(-1, *[1] * (up.ndim - 1)) if is_scaled else up
            a, b = (up, down.T) if name == "token_embd.weight" else (down, up)
            halves += floats(f"{name}.lora_a", a), floats(f"{name}.lora_b", b)
        keys = {"general.architecture": self.specimen.model.architecture, "general.type": "adapter"}
        self._file.write({**keys, "adapter.type": "lora", "adapter.lora.alpha": 0.0}, halves)
        return self.trial.logits(changes, adapter=self._file.path)


def _like(observed: Array | None, twins: Mapping[PairEffect, Array | None]) -> PairEffect:
    movement = distance(*twins.values())
    matching = (effect for effect, twin in twins.items() if distance(observed, twin) < SAME * movement)
    return next(matching, PairEffect.UNKNOWN) if VISIBLE < movement < np.inf else PairEffect.UNKNOWN
