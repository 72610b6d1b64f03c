"""What scripts/fuzz runs. It goes on after a finding, and keeps one input for each place that raised."""

import multiprocessing
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import atheris

FINDINGS = Path("build/fuzz")


def fuzz(parser, seconds, work):
    # numba cannot compile instrumented code.
    with atheris.instrument_imports(include=["gguf_tools"], exclude=["gguf_tools.kernels"]):
        import_module("gguf_tools.checks.inspection")
        import_module("gguf_tools.architectures").all_families()
    from tests.support.fuzzing import Fuzzer, mutate

    fuzzer, seeds = Fuzzer(parser, work), work / "seeds"
    seeds.mkdir()
    for number, seed in enumerate(fuzzer.seeds):
        (seeds / str(number)).write_bytes(seed)

    def one_input(data):
        try:
            fuzzer.run(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = next((frame for frame in frames[::-1] if "gguf_tools" in frame.filename), frames[-1])
            kept = FINDINGS / f"{parser}-{Path(place.filename).stem}-{place.lineno}"
            if not kept.exists():
                kept.write_bytes(data)
                traceback.print_exc()

    def mutator(data, most, seed):
        return atheris.Mutate(data, most) if seed % 4 == 0 else mutate(bytes(data), seed)[:most]

    flags = f"-max_total_time={seconds}", "-max_len=200000", "-timeout=60", f"-artifact_prefix={FINDINGS}/{parser}-"
    atheris.Setup([parser, *flags, str(seeds)], one_input, custom_mutator=mutator)
    atheris.Fuzz()


def main(parser, seconds=600):
    FINDINGS.mkdir(parents=True, exist_ok=True)
    for earlier in FINDINGS.glob(f"{parser}-*"):
        earlier.unlink()
    with tempfile.TemporaryDirectory() as work:
        # libFuzzer ends its process when the time is up.
        child = multiprocessing.get_context("spawn").Process(target=fuzz, args=(parser, seconds, Path(work)))
        child.start()
        child.join()
    found = sorted(map(str, FINDINGS.glob(f"{parser}-*")))
    sys.exit(f"Found: {' '.join(found)}" if found else child.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
