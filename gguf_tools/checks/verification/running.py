"""What a build makes of the file: by what is known of it, and by running it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gguf_tools.architectures import traits_of
from gguf_tools.checks.probing import CPU, Answer, Device, RefusedError, Runtime
from gguf_tools.checks.probing.trial import distance
from gguf_tools.checks.verdicts import Cause, Judged
from gguf_tools.checks.verification.metadata import SourceTokenizer
from gguf_tools.checks.verification.overflow import first_departure, first_overflow
from gguf_tools.errors import OptionError, SourceError
from gguf_tools.findings import Fault
from gguf_tools.gguf_file import Header
from gguf_tools.options import PathLike
from gguf_tools.parsing import checked_pattern
from gguf_tools.storage import Array
from gguf_tools.targets.builds import Build
from gguf_tools.targets.releases import NEWEST, OLDEST
from gguf_tools.targets.target import PORTABLE

DEVICE_NMSE = 1e-2
# Vulkan sums in fp16 only for more than eight tokens at once, so this has at least sixteen in any vocabulary.
PROMPT = "The capital of France is Paris, and the capital of Italy is Rome. Both are large and very old."
TEXTS = (
    "The quick brown fox jumps over the lazy dog.",
    "I'm sure they'LL say it's 3.14159, not 1,234,567!",
    "def f(x):\n\tif x:\n        return [x ** 2]  # twice\n\n\nprint(f(10))\n",
    "Grüße, déjà vu; привет, мир; 你好，世界。こんにちは 🙂",
    "CamelCaseName snake_case_name https://example.org/a/b?c=1   end",
)


def build_faults(contents: Judged, builds: Sequence[Build]) -> Iterator[Fault]:
    """One for each tensor that any of the builds gets wrong."""
    own = traits_of(contents.architecture).own_scales
    seen = set()
    for build in builds:
        for cause, names in contents.verdict(build).problems.items():
            for name in names:
                if name not in seen and not (cause == Cause.UNKNOWN and name.endswith(own)):
                    seen.add(name)
                    who = "a portable file cannot have it" if build is PORTABLE else f"on {build.name}"
                    yield Fault(name, cause, who)


@dataclass(frozen=True)
class RunOn:
    """Where and how the file is run, if it is."""

    runtime: PathLike | None
    device: str
    timeout: float | None
    trace: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.device, str):
            raise OptionError(f"--device: {self.device!r} is no name. Give cpu, gpu, or a name such as Vulkan0.")
        checked_pattern("--trace", "" if self.trace is None else self.trace)
        given = {
            "--device": self.device.lower() != "cpu",
            "--timeout": self.timeout is not None,
            "--trace": self.trace is not None,
        }
        if self.runtime is None and (flag := next(filter(given.get, given), None)):
            raise OptionError(f"{flag}: nothing is run without --runtime. Give that too, or leave {flag} out.")


class Run:
    """Of one file on the CPU, and then on the device if that is another."""

    def __init__(self, runtime: Runtime, device: Device, path: Path, header: Header, threads: int) -> None:
        self.runtime, self.device, self.path, self.header, self.threads = runtime, device, path, header, threads
        self.notes = [] if device == CPU else [f"{device.name} is {device.description}."]
        self.device_error: float | None = None

    def faults(self, tokenizer: SourceTokenizer | None, trace: str | None) -> Iterator[Fault]:
        answers: dict[Device, Answer] = {}
        for device in dict.fromkeys([CPU, self.device]):
            try:
                answers[device] = self.runtime.run(self.path, PROMPT, TEXTS, self.threads, device)
            except RefusedError as refusal:
                yield Fault(str(self.runtime.path), "does not run", f"{refusal} (on {device.name})")
                break
            if fault := self._logit_fault(device, answers[device].logits, answers[CPU].logits):
                yield fault
                yield from self._overflow(device, trace or "")
                break
        else:
            if trace is not None:
                self.notes.append("--trace was not needed: the logits are sound.")
        if device != self.device:
            self.notes.append(f"It was not tried on {self.device.name}, because it fails on the CPU.")
        if tokenizer and answers:
            yield from _token_faults(tokenizer, answers[CPU].ids)

    def _logit_fault(self, device: Device, logits: Array, on_cpu: Array) -> Fault | None:
        if count := np.count_nonzero(~np.isfinite(logits)):
            return Fault("logits", "not finite", f"{count:,} are NaN or infinite on {device.name}")
        if device == CPU:
            return None
        self.device_error = error = distance(_centred(logits), _centred(on_cpu))
        if error <= DEVICE_NMSE:
            return None
        detail = f"{device.name} differs from the CPU by an NMSE of {error:.2g}, and {DEVICE_NMSE:g} is allowed"
        return Fault("logits", "wrong logits", detail)

    def _overflow(self, device: Device, pattern: str) -> Iterator[Fault]:
        try:
            traces = [
                self.runtime.trace(self.path, PROMPT, self.threads, each, pattern)
                for each in dict.fromkeys([CPU, device])
            ]
        except (RefusedError, SourceError) as failure:  # the faults that are known must not be lost
            self.notes.append(f"The search for an overflow failed: {failure}")
            return
        on_cpu, on_device = traces[0], traces[-1]
        if on_cpu is None or on_device is None:
            self.notes.append(
                "This runtime cannot show which tensor overflows. That takes the folder of a build's libllama, "
                f"with structures like those of the known builds ({OLDEST} to {NEWEST})."
            )
        elif not on_device:
            self.notes.append("--trace matches no tensor. Try a weight's name, or a part of it such as ffn_down.")
        elif fault := first_overflow(on_device, on_cpu, device, self.header):
            yield fault
            if pattern:
                self.notes.append("An earlier tensor, which --trace leaves out, may be the cause of the overflow.")
        else:
            self.notes.append(f"None of the {len(on_device):,} tensors that were traced on {device.name} overflows.")
            if weight := first_departure(on_device, on_cpu):
                self.notes.append(f"The first product that plainly differs from the CPU's is that of {weight}.")


def _centred(logits: Array) -> Array:
    """Softmax ignores each position's mean."""
    return np.asarray(logits - logits.mean(axis=1, keepdims=True, dtype=np.float64))


def _token_faults(tokenizer: SourceTokenizer, ids: list[list[int]]) -> Iterator[Fault]:
    for text, found in zip(TEXTS, ids, strict=True):
        if found != (expected := tokenizer.encode(text)):
            yield Fault("tokenizer", "wrong token ids", f"{text!r} gives {found}, but the source's gives {expected}")
            return
