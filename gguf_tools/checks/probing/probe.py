"""From a runtime to what is known of it: the same kind of record as the built-in targets are made of."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from gguf_tools import ggml
from gguf_tools.architectures import Family, all_families, find_family
from gguf_tools.checks.probing.class_token import class_token_features
from gguf_tools.checks.probing.discovery import find_runtime
from gguf_tools.checks.probing.pairs import PairTrial
from gguf_tools.checks.probing.runtime import CPU, Device, Runtime
from gguf_tools.checks.probing.specimen import Specimen, Tensor, floats, quietened, tiny_model
from gguf_tools.checks.probing.tokenizers import loaded_tokenizers
from gguf_tools.checks.probing.trial import ROUNDING, Trial, distance
from gguf_tools.errors import OptionError, OutputError
from gguf_tools.gguf_file import Entry
from gguf_tools.model import Model
from gguf_tools.options import PathLike
from gguf_tools.output_types import OUTPUT_TYPES
from gguf_tools.progress import Watch
from gguf_tools.storage import Settings
from gguf_tools.targets.builds import CACHE_SCALES, NEWER_TYPES, WEIGHT_ONLY_MARKER, Build, Effect, PairEffect

MEASURED = "this build"
TYPES = (*(name for name in OUTPUT_TYPES if name != "F32"), "MXFP4", "F8_E4M3")  # the last two are only ever kept
SUBJECT = "blk.0.ffn_down.weight"


def probe(
    name: PathLike, architectures: Collection[str], watch: Watch, *, device: str = "cpu", timeout: float | None = None
) -> Build:
    """Measures these architectures, or all of them if none is named."""
    known = sorted({family.architecture for family in all_families()})
    if unknown := sorted(set(architectures).difference(known)):
        raise OptionError(f"--architecture: {unknown[0]} is unknown. Give one of {', '.join(known)}.")
    with find_runtime(name, watch, timeout) as runtime:
        build = measure(runtime, architectures or known, runtime.find_device(device), with_adapters=True)
        return replace(build, features=build.features | class_token_features(runtime))


def measure(
    runtime: Runtime, architectures: Collection[str], device: Device = CPU, with_adapters: bool = False
) -> Build:
    families = [each for each in all_families() if each.has_layers and each.architecture in architectures]
    try:
        return _measure(runtime, families, device, with_adapters)
    except OSError as error:
        raise OutputError(
            f"{runtime.folder}: cannot hold the test models ({error.strerror or error}). Set TMPDIR to another folder."
        ) from error


def _measure(runtime: Runtime, families: list[Family], device: Device, with_adapters: bool) -> Build:
    llama = Trial(runtime, Specimen(tiny_model(find_family(Settings({"model_type": "llama"}, "")))), device)
    if llama.plain is None:
        raise runtime.unusable(llama.complaint)
    types = loaded_types(llama)
    tokenizers = loaded_tokenizers(llama)
    features = other_features(llama) | {name for name in NEWER_TYPES if types[name]}
    scaled_types = [ggml.TYPES[name] for name in sorted(NEWER_TYPES & features)]

    effects: dict[str, dict[str, Effect]] = {}
    pairs: dict[str, dict[str, PairEffect]] = {}
    for done, family in enumerate(families):
        runtime.watch.tick(done, len(families))
        model, architecture = tiny_model(family), family.architecture
        if model.traits.runtime or (model.traits.only_embeds and not runtime.gives_vectors):
            continue
        found: dict[str, Effect] = {}
        adapted: dict[str, PairEffect] = {}
        for feature, laid_out in layouts(model):
            if (trial := Trial(runtime, Specimen(laid_out), device)).plain is None:
                continue
            features.update(
                [feature] if feature else [], (need.feature for need in laid_out.needs() if trial.meets(need))
            )
            found |= trial.effects([slot for slot in trial.specimen.slots if slot not in found], scaled_types)
            if with_adapters:
                adapted |= PairTrial(trial).effects(found, skipped=set(adapted))
            if hidden := [slot for slot in trial.specimen.slots if found[slot] is Effect.UNKNOWN]:
                trial = Trial(runtime, Specimen(quietened(laid_out)), device)
                found |= trial.effects(hidden, scaled_types)
                if with_adapters:
                    settled = {slot for slot in adapted if slot not in hidden or adapted[slot] is PairEffect.IGNORED}
                    adapted |= PairTrial(trial).effects(found, skipped=settled)
        known, known_pairs = effects.setdefault(architecture, {}), pairs.setdefault(architecture, {})
        known |= {slot: _both(effect, known.get(slot, effect)) for slot, effect in found.items()}
        known_pairs |= {
            slot: effect if known_pairs.get(slot, effect) is effect else PairEffect.UNKNOWN
            for slot, effect in adapted.items()
        }
    runtime.watch.tick(len(families), len(families))
    return Build(
        MEASURED,
        frozenset(features),
        effects,
        frozenset(name for name in types if not types[name]),
        device=device.name,
        tokenizers=tokenizers,
        pairs=pairs if with_adapters else {},
    )


def layouts(model: Model) -> Iterator[tuple[str | None, Model]]:
    """The oldest, and then each that differs from it by one feature."""
    fallbacks = model.fallbacks()
    yield None, model.falling_back(fallbacks)
    for kept in fallbacks:
        yield kept.feature, model.falling_back(each for each in fallbacks if each is not kept)
    for feature, lay_out in model.traits.peer_layouts.items():
        yield feature, lay_out(model)


def _both(one: Effect, other: Effect) -> Effect:
    """What holds for two families of one architecture, of which only one may have a bias in this slot."""
    if one is other:
        return one
    return Effect.AFTER_BIAS if {one, other} == {Effect.ONCE, Effect.AFTER_BIAS} else Effect.UNKNOWN


def loaded_types(trial: Trial) -> dict[str, bool]:
    return {name: _loads(trial, ggml.TYPES[name]) for name in TYPES}


def other_features(trial: Trial) -> set[str]:
    features = set()
    scales = {
        name: floats(name, np.array([2], np.float32)) for name in ("blk.0.attn_k.k_scale", "blk.0.attn_v.v_scale")
    }
    if distance(trial.logits(scales), trial.plain) < ROUNDING:
        features.add(CACHE_SCALES)
    # Only a build that reads the marker minds that half of it is missing.
    if trial.logits({}, {"general.tensor_extra.name": [SUBJECT]}) is None:
        features.add(WEIGHT_ONLY_MARKER)
    return features


def _loads(trial: Trial, kind: ggml.TensorType) -> bool:
    if kind.name in NEWER_TYPES:  # a fork may have given its number to another type, so the values must be right too
        return distance(trial.logits({SUBJECT: trial.specimen.matrix(SUBJECT, kind)}), trial.plain) < ROUNDING
    entry = Entry(SUBJECT, trial.specimen.tensors[SUBJECT].entry.shape, kind)
    return distance(trial.logits({SUBJECT: Tensor(entry, np.zeros(entry.nbytes, np.uint8))}), trial.plain) < np.inf
