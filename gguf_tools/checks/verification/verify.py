"""The checks, in order."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from gguf_tools.checks.contents import ProjectorContents, is_adapter_file, read_contents
from gguf_tools.checks.probing import CPU, Device, Runtime, find_runtime, measure
from gguf_tools.checks.verdicts import Contents
from gguf_tools.checks.verification.comparison import compare_all
from gguf_tools.checks.verification.metadata import TOKENS, MetadataCheck
from gguf_tools.checks.verification.pairing import JOINED, Pair, pair_up, with_history
from gguf_tools.checks.verification.planes import file_weights
from gguf_tools.checks.verification.reference import (
    Reference,
    as_the_file_implies,
    read_reference,
    type_faults,
    unchecked_notes,
)
from gguf_tools.checks.verification.running import Run, RunOn, build_faults
from gguf_tools.errors import OptionError, UnsupportedError, some_of
from gguf_tools.findings import Fault, Verification
from gguf_tools.gguf_file import Header, read_file
from gguf_tools.model import PROJECTOR
from gguf_tools.options import Choices, PathLike, Running
from gguf_tools.output import usable_cores
from gguf_tools.progress import Watch
from gguf_tools.storage import Reader
from gguf_tools.targets.adapters import judges
from gguf_tools.targets.builds import known_builds
from gguf_tools.targets.releases import NEWEST, is_built_in
from gguf_tools.targets.target import Target, resolve_target
from gguf_tools.version import __version__


def verify(source: PathLike, out: PathLike, choices: Choices, run: RunOn, work: Running, watch: Watch) -> Verification:
    """A wrong file is a result. An error means that there is nothing to compare."""
    result = _verify(source, out, choices, run, work, watch)
    if (mmproj := choices.writing.mmproj) is None:
        return result
    if read_file(Path(mmproj)).architecture != PROJECTOR:
        raise OptionError(f"--mmproj: {mmproj} is no projector. Give the file that has the towers.")
    beside = _verify(
        source, mmproj, choices, replace(run, runtime=None, device="cpu", timeout=None, trace=None), work, watch
    )
    return replace(
        result,
        faults=result.faults + beside.faults,
        tensors=result.tensors + beside.tensors,
        keys=result.keys + beside.keys,
        errors={kind: max(nmse, result.errors.get(kind, 0)) for kind, nmse in (result.errors | beside.errors).items()},
        notes=result.notes + beside.notes,
    )


def _verify(source: PathLike, out: PathLike, choices: Choices, run: RunOn, work: Running, watch: Watch) -> Verification:
    header = read_file(Path(out))
    if run.runtime is not None and (header.architecture == PROJECTOR or is_adapter_file(header)):
        raise OptionError(f"--runtime: runs language models, and {out} is none. Leave the flag out.")
    choices = as_the_file_implies(source, choices, header)
    recorded = header.get("gguf_tools.target")
    made_for = recorded if isinstance(recorded, str) and is_built_in(recorded) else None
    # The user's, or else the one that the file was made for, unless a runtime is there to be asked.
    judged_for = choices.writing.target if choices.writing.target is not None or run.runtime is not None else made_for
    target = None if judged_for is None else resolve_target(judged_for, header.architecture)
    runtime = None if run.runtime is None else find_runtime(run.runtime, Watch(cancel=watch.cancel), run.timeout)
    with runtime or nullcontext() as running:
        chosen = running.find_device(run.device) if running else CPU
        checks = _Checks(read_reference(source, choices, header, watch), header, work.threads or usable_cores())
        checks.metadata()
        # Other converters keep every weight as it is stored, as we do for the newest build.
        checks.faults += type_faults(source, choices, header, made_for or NEWEST)
        checks.notes += unchecked_notes(choices)
        checks.tensors(watch)
        if running:
            checks.run(running, chosen, Path(out), run.trace)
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


class _Checks:
    def __init__(self, reference: Reference, header: Header, threads: int) -> None:
        self.reference, self.header, self.threads = reference, header, threads
        is_ours = "gguf_tools.version" in header.metadata and "gguf_tools.repaired" not in header.metadata
        self.is_foreign = not is_ours and not reference.model.from_gguf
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
        check = MetadataCheck(model, header, is_strict)
        faults = list(check.faults())
        if tokenizer and all(fault.subject != TOKENS for fault in faults):
            faults += tokenizer.faults(header.get(TOKENS, []))
        self.faults += faults
        self.keys = len(check.expected)
        if check.excused:
            self.notes.append(f"Its converter chose otherwise than this one would in {some_of(check.excused, 12)}.")

    def tensors(self, watch: Watch) -> None:
        model = self.reference.model
        expected = model.traits.peer_slots(model) if self.is_foreign else model.slots
        unused = model.traits.peer_surplus(model) if self.is_foreign else ()
        found = {
            name: weight
            for name, weight in file_weights(self.header).items()
            if name in expected or not name.startswith(unused)
        }
        with Reader() as reader:
            paired = list(pair_up(expected, found, {**JOINED, **model.traits.peer_joins}, reader))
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
        contents = read_contents(self.header)
        if not target and isinstance(contents, ProjectorContents) and contents.scaled:  # which is wrong on any build
            target = resolve_target(NEWEST)
        if target:
            builds = judges(target, contents.architecture) if is_adapter_file(self.header) else target.builds
            self.faults += build_faults(contents, builds)
        elif unfit := [
            each
            for each in map(contents.verdict, known_builds(contents.architecture))
            if each.status in ("wrong", "refused")
        ]:
            self.notes.append(
                f"Each scale was taken to be applied once. The file is "
                f"{' and '.join(f'{each.status} on {each.build}' for each in unfit)}: see `gguf-convert inspect`."
            )

    def run(self, runtime: Runtime, device: Device, path: Path, trace: str | None) -> None:
        if other := self.reference.model.traits.runtime:
            raise UnsupportedError(f"--runtime: {path} is for {other}, and not for llama.cpp. Leave the flag out.")
        if self.reference.model.traits.only_embeds and not runtime.gives_vectors:
            raise UnsupportedError(
                f"--runtime: {runtime.path} gives only logits, and {path} has none. Give the folder of a libllama."
            )
        build = measure(runtime, [self.header.architecture])  # on the CPU: every device runs the same graph
        self.faults += build_faults(Contents.read(self.header), (build,))
        run = Run(runtime, device, path, self.header, self.threads)
        self.faults += run.faults(self.reference.tokenizer, trace)
        self.notes += run.notes
        self.device_error = run.device_error
        if self.reference.tokenizer is None:
            self.notes.append("Token ids were not compared: that takes the source's tokenizer.json or tokenizer.model.")
