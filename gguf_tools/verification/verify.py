"""The checks, in order."""

import os
import re
from contextlib import nullcontext
from pathlib import Path

from gguf_tools.errors import OptionError, UnsupportedError, some_of
from gguf_tools.findings import Fault, Verification
from gguf_tools.gguf_file import Header, read_file
from gguf_tools.options import Options, PathLike, check_options
from gguf_tools.output import usable_cores
from gguf_tools.planning import Target, resolve_target
from gguf_tools.planning.builds import known_builds
from gguf_tools.planning.verdicts import Contents
from gguf_tools.probing import CPU, Device, Runtime, find_runtime, measure
from gguf_tools.progress import Watch
from gguf_tools.storage import Reader
from gguf_tools.verification import habits
from gguf_tools.verification.choices import type_faults, unchecked_notes
from gguf_tools.verification.files import file_weights
from gguf_tools.verification.metadata import TOKENS, MetadataCheck
from gguf_tools.verification.pairing import Pair, pair_up, with_history
from gguf_tools.verification.reference import Reference, read_reference
from gguf_tools.verification.running import Run, build_faults, check_run_options
from gguf_tools.verification.tensors import compare_all
from gguf_tools.version import __version__

BUILT_IN_TARGET = re.compile(r"latest|portable|b[0-9]{1,9}")


def verify(
    source: PathLike,
    out: PathLike,
    options: Options,
    *,
    runtime: PathLike | None,
    device: str,
    timeout: float | None,
    trace: str | None,
    threads: int | None,
    watch: Watch,
) -> Verification:
    """A wrong file is a result. An error means that there is nothing to compare."""
    check_options(options)
    if threads is not None and threads < 1:
        raise OptionError(f"--threads: {threads} is too few. Give 1 or more.")
    check_run_options(runtime, device, timeout, trace)
    header = read_file(Path(out))
    target = _target(options, header, has_runtime=runtime is not None)
    with nullcontext() if runtime is None else find_runtime(runtime, Watch(cancel=watch.cancel), timeout) as running:
        chosen = running.find_device(device) if running else CPU
        checks = _Checks(read_reference(source, options, header, watch), header, threads or usable_cores())
        checks.metadata()
        checks.faults += type_faults(source, options, header, _made_for(header))
        checks.notes += unchecked_notes(options)
        checks.tensors(watch)
        if running:
            checks.run(running, chosen, Path(out), trace)
        if target or not running:
            checks.builds(target)
    return Verification(
        source=checks.reference.label,
        output=header.label,
        faults=tuple(checks.faults),
        tensors=checks.compared,
        keys=checks.keys,
        errors=checks.errors,
        target=target.name if target else None,
        runtime=str(running.path) if running else None,
        notes=tuple(checks.notes),
        device=chosen.name if running else None,
        device_error=checks.device_error,
    )


def _target(options: Options, header: Header, has_runtime: bool) -> Target | None:
    """The user's, or else the one that the file was made for, unless a runtime is there to be asked."""
    if "target" in options:
        return resolve_target(os.fspath(options["target"]))
    recorded = header.get("gguf_tools.target")
    is_built_in = isinstance(recorded, str) and BUILT_IN_TARGET.fullmatch(recorded)
    return resolve_target(recorded) if is_built_in and not has_runtime else None


def _made_for(header: Header) -> str:
    """Other converters keep every weight as it is stored, as we do for the newest build."""
    recorded = header.get("gguf_tools.target")
    return recorded if isinstance(recorded, str) and BUILT_IN_TARGET.fullmatch(recorded) else "latest"


class _Checks:
    def __init__(self, reference: Reference, header: Header, threads: int) -> None:
        self.reference, self.header, self.threads = reference, header, threads
        self.is_foreign = habits.is_foreign(header) and not reference.model.from_gguf
        self.faults: list[Fault] = []
        self.notes: list[str] = []
        self.errors: dict[str, float] = {}
        self.compared = self.keys = 0
        self.device_error: float | None = None

    def metadata(self) -> None:
        model, tokenizer, header = self.reference.model, self.reference.tokenizer, self.header
        if header.architecture != model.architecture:
            detail = f"is {header.architecture}, and should be {model.architecture}"
            self.faults.append(Fault("general.architecture", "wrong metadata", detail))
            return
        is_strict = model.from_gguf or (not self.is_foreign and header.get("gguf_tools.version") == __version__)
        check = MetadataCheck(model.metadata, model.architecture, header, is_strict)
        faults = list(check.faults())
        if tokenizer and all(fault.subject != TOKENS for fault in faults):
            faults += tokenizer.faults(header.get(TOKENS, []))
        self.faults += faults
        self.keys = len(check.expected)
        if check.excused:
            self.notes.append(f"Its converter chose otherwise than this one would in {some_of(check.excused, 12)}.")

    def tensors(self, watch: Watch) -> None:
        model = self.reference.model
        expected = habits.reordered_slots(model) if self.is_foreign else model.slots
        unused = habits.unused_tensors(model, self.header) if self.is_foreign else ()
        found = {name: weight for name, weight in file_weights(self.header).items() if name not in unused}
        with Reader() as reader:
            paired = list(pair_up(expected, found, reader))
        pairs = with_history([each for each in paired if isinstance(each, Pair)], self.header)
        self.faults += [each for each in paired if isinstance(each, Fault)]
        self.compared = len(pairs)
        size = sum(tensor.nbytes for tensor in self.header.tensors.values())
        for kind, nmse, fault in compare_all(pairs, size, self.threads, watch):
            if fault:
                self.faults.append(fault)
            else:
                self.errors[kind] = max(nmse, self.errors.get(kind, 0.0))
        if shared := self.reference.shared:
            self.notes.append(f"Only the converter's own code reads the source of {some_of(shared)}.")

    def builds(self, target: Target | None) -> None:
        contents = Contents.read(self.header)
        if target:
            self.faults += build_faults(contents, target.builds)
        elif unfit := [each for each in map(contents.verdict, known_builds()) if each.status in ("wrong", "refused")]:
            self.notes.append(
                f"Each scale was taken to be applied once. The file is "
                f"{' and '.join(f'{each.status} on {each.build}' for each in unfit)}: see `gguf-convert inspect`."
            )

    def run(self, runtime: Runtime, device: Device, path: Path, trace: str | None) -> None:
        if other := self.reference.model.runtime:
            raise UnsupportedError(f"--runtime: {path} is for {other}, and not for llama.cpp. Leave the flag out.")
        build = measure(runtime, [self.header.architecture])  # on the CPU: every device runs the same graph
        self.faults += build_faults(Contents.read(self.header), (build,))
        run = Run(runtime, device, path, self.header, self.threads)
        self.faults += run.faults(self.reference.tokenizer, trace)
        self.notes += run.notes
        self.device_error = run.device_error
        if self.reference.tokenizer is None:
            self.notes.append("Token ids were not compared: that takes the source's tokenizer.json or tokenizer.model.")
