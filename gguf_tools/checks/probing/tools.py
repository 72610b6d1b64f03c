"""A runtime that is a folder of llama.cpp's programs, as a static build is."""

import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gguf_tools.checks.probing.runtime import CONTEXT, CPU, Answer, Device, RefusedError, Runtime
from gguf_tools.gguf_file import read_file
from gguf_tools.storage import Reader

RESULTS = "llama-results"
TOKENIZE = "llama-tokenize"
LISTED_GPU = re.compile(r"^ +(?!BLAS|ZenDNN|zDNN)(\S+): (.*) \(\d+ MiB", re.MULTILINE)  # those three help the CPU


class Tools(Runtime):
    """`path` is that of llama-results."""

    gives_vectors = False

    def gpus(self) -> list[Device]:
        try:
            printed = self._call(RESULTS, "--list-devices")
        except RefusedError as refusal:
            raise self.unusable(str(refusal)) from None
        return [Device(*found) for found in LISTED_GPU.findall(printed.decode(errors="replace"))]

    def run(
        self,
        model: Path,
        prompt: str,
        texts: Sequence[str] = (),
        threads: int = 1,
        device: Device = CPU,
        adapter: Path | None = None,
    ) -> Answer:
        """Without `texts`, the prompt must already have a multiple of four tokens."""
        model = model.absolute()
        if texts:
            prompt = self._in_fours(model, prompt)
        (self.folder / "text").write_bytes(prompt.encode())
        flags = f"-bf text -o results.gguf -c {CONTEXT} -t {threads} --fit off"
        # Only the verbose log says where the weights went.
        flags += " -ngl 0 --device none" if device == CPU else f" -ngl 999 --device {device.name} --verbose"
        results = self.folder / "results.gguf"
        results.unlink(missing_ok=True)
        self._call(RESULTS, "-m", model, *flags.split(), *(("--lora", adapter) if adapter else ()))
        if not results.exists():
            raise self.unusable("it wrote no results")
        self.check_used(device)
        with Reader() as reader:
            tensors = read_file(results).tensors
            logits = tensors["logits"].stored.load(reader).reshape(*tensors["tokens"].shape, -1)
        return Answer(logits, [self._ids(model, text, "--no-bos") for text in texts])

    def _in_fours(self, model: Path, prompt: str) -> str:
        """llama-results aborts on any other number of tokens, in some builds."""
        starts = (prompt[:end] for end in range(len(prompt), 0, -1))
        return next((start for start in starts if len(self._ids(model, start, "--no-parse-special")) % 4 == 0), prompt)

    def _ids(self, model: Path, text: str, flag: str) -> list[int]:
        (self.folder / "text").write_bytes(text.encode())
        printed = self._call(TOKENIZE, "-m", model, "-f", "text", "--ids", "--no-escape", "--log-disable", flag)
        try:
            return list(json.loads(printed.splitlines()[-1]))
        except (ValueError, IndexError, TypeError):
            raise self.unusable(f"{TOKENIZE} printed no list of ids") from None

    def _call(self, tool: str, *arguments: str | Path) -> bytes:
        program = self.path.with_name(tool + self.path.suffix)
        if not program.exists():
            raise self.unusable(f"there is no {tool} beside it")
        self.clear_log()
        with self.start([program, *arguments], subprocess.PIPE) as child:
            printed = self.wait_for(child, lambda: child.communicate()[0])
        if child.returncode:
            raise RefusedError(self.complaint())
        return printed
