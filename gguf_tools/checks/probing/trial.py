"""Finds out what a runtime does with one specimen's scales, by holding each side tensor against folded twins."""

from collections.abc import Collection, Iterable
from copy import copy
from itertools import chain
from pathlib import Path

import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.probing.runtime import CPU, Device, RefusedError, Runtime
from gguf_tools.checks.probing.specimen import PROMPT, ScratchFile, Specimen, Tensors, floats
from gguf_tools.gguf_file import Metadata
from gguf_tools.gguf_file.side_tensors import WITHOUT_INPUT_SCALE
from gguf_tools.model import Need
from gguf_tools.storage import Array
from gguf_tools.targets.builds import Effect

VISIBLE = 1e-9  # the least NMSE by which a scale must move the logits for anything to be said of it
SAME = 1e-4  # of that movement
ROUNDING = 1e-3  # the NMSE that rounding the activations may cause

# How often each twin has the scale in its weight and in its bias.
TWINS = {
    (0, 0): Effect.IGNORED,
    (1, 0): Effect.ONCE,
    (1, 1): Effect.AFTER_BIAS,
    (2, 0): Effect.TWICE,
    (2, 1): Effect.TWICE,
}
NO_FAULT_SEEN = Effect.ONCE, Effect.AFTER_BIAS, Effect.UNKNOWN


class Trial:
    def __init__(self, runtime: Runtime, specimen: Specimen, device: Device = CPU) -> None:
        self.runtime, self.specimen, self.device = runtime, specimen, device
        self.complaint = ""  # about the last file that did not run
        self._file = ScratchFile(runtime.folder / "specimen.gguf")  # so the trial before this one is over
        self.plain = self.logits({})

    def logits(
        self, changes: Tensors, keys: Metadata | None = None, without: str = "", adapter: Path | None = None
    ) -> Array | None:
        """None if the runtime refuses the specimen with these changes."""
        self.runtime.watch.check()
        kept = {key: value for key, value in self.specimen.metadata.items() if key != without}
        self._file.write(kept | (keys or {}), (self.specimen.tensors | changes).values())
        try:
            return self.runtime.run(self._file.path, PROMPT, device=self.device, adapter=adapter).logits
        except RefusedError as refusal:
            self.complaint = str(refusal)
            return None

    def meets(self, need: Need) -> bool:
        """A build that reads a key gives other logits without it, or none."""
        if need.key is None:
            return True
        return distance(self.logits({}, without=f"{self.specimen.model.architecture}.{need.key}"), self.plain) > VISIBLE

    def effects(self, slots: Collection[str], types: Collection[ggml.TensorType]) -> dict[str, Effect]:
        """`types` are those with side tensors that the runtime loads."""
        effects = {slot: self._in_every_layer(slot, ggml.F32) for slot in slots}
        for slot, effect in effects.items():
            if effect is Effect.REFUSED and ggml.NVFP4 in types:
                beside_nvfp4 = self._in_every_layer(slot, ggml.NVFP4)
                effects[slot] = Effect.ONLY_NVFP4 if beside_nvfp4 is Effect.ONCE else beside_nvfp4
        # Real files have other types, and input scales. That these change nothing is seen for many slots at once.
        for kind in types:
            sound = {slot: self.specimen.slots[slot] for slot in slots if effects[slot] is Effect.ONCE}
            if sound and self._effect([*chain(*sound.values())], kind) is not Effect.ONCE:
                effects |= {
                    slot: Effect.UNKNOWN for slot in sound if self._effect(sound[slot], kind) is not Effect.ONCE
                }
        return effects

    def _in_every_layer(self, slot: str, kind: ggml.TensorType) -> Effect:
        """Layers of two kinds may share a slot. Together, a loud one that is right hides a faint one that is not."""
        names = self.specimen.slots[slot]
        together = self._effect(names, kind)
        if together not in NO_FAULT_SEEN or len(names) == 1:
            return together
        apart = (self._effect([name], kind) for name in names)  # unknown for one that is unused, as shared keys are
        return next((effect for effect in apart if effect not in NO_FAULT_SEEN), together)

    def _effect(self, names: Collection[str], kind: ggml.TensorType) -> Effect:
        unscaled = {} if kind == ggml.F32 else self.twin(names, kind, 0, 0)
        observed = self.logits(unscaled | self.sides(names, with_inputs=kind != ggml.F32))
        if observed is None:
            return Effect.REFUSED
        twins = {(0, 0): self.logits(unscaled) if unscaled else self.plain}
        twins[1, 0] = self.logits(self.twin(names, kind, 1, 0))
        movement = distance(twins[1, 0], twins[0, 0])
        if VISIBLE < movement < np.inf:
            for powers, effect in TWINS.items():
                twin = twins[powers] if powers in twins else self.logits(self.twin(names, kind, *powers))
                if distance(observed, twin) < SAME * movement:
                    return effect
        if self.device == CPU:
            return Effect.UNKNOWN
        # A GPU's rounding can hide which twin is the one. Then the CPU tells, and the GPU must not contradict it.
        told = self.on_cpu()._effect(names, kind)
        candidates = (self.logits(self.twin(names, kind, *powers)) for powers in TWINS if TWINS[powers] is told)
        return told if any(distance(observed, twin) < ROUNDING for twin in candidates) else Effect.UNKNOWN

    def on_cpu(self) -> "Trial":
        trial = copy(self)  # with the same scratch file
        trial.device = CPU
        trial.plain = trial.logits({})
        return trial

    def sides(self, names: Iterable[str], with_inputs: bool) -> Tensors:
        sides = {}
        for name in names:
            stem, scales = name.removesuffix(".weight"), self.specimen.scales(name)
            own = self.specimen.tensors.get(f"{stem}.scale")  # a parameter of the model may live in the same slot
            sides[f"{stem}.scale"] = own.data * scales if own else scales
            if with_inputs and not stem.endswith(WITHOUT_INPUT_SCALE):
                sides[f"{stem}.input_scale"] = scales
        return {name: floats(name, values) for name, values in sides.items()}

    def twin(self, names: Iterable[str], kind: ggml.TensorType, in_weight: int, in_bias: int) -> Tensors:
        twin = {}
        for name in names:
            twin[name] = self.specimen.matrix(name, kind, in_weight)
            if bias := self.specimen.tensors.get(f"{name.removesuffix('.weight')}.bias"):
                scales = self.specimen.scales(name).reshape(-1, *[1] * (bias.data.ndim - 1))
                twin[bias.entry.name] = floats(bias.entry.name, bias.data * scales**in_bias)
        return twin


def distance(logits: Array | None, reference: Array | None) -> float:
    """The NMSE. It is infinite if either is missing or not finite."""
    if logits is None or reference is None or not (np.isfinite(logits).all() and np.isfinite(reference).all()):
        return np.inf
    energy = np.square(reference, dtype=np.float64).sum()
    return float(np.square(logits - reference, dtype=np.float64).sum() / energy) if energy else np.inf
