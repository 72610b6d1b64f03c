"""`--card`: a README and checksums in the outputs' folder. What they say of other files there is kept."""

import hashlib
import re
import threading
from collections.abc import Sequence
from pathlib import Path

from gguf_tools.errors import CancelledError, OptionError, OutputError
from gguf_tools.metadata import readme
from gguf_tools.options import Running
from gguf_tools.output import usable_cores
from gguf_tools.output.destination import as_output_errors, check_replaceable
from gguf_tools.output.partial import locked_folder, write_text
from gguf_tools.pipeline.outputs import Output
from gguf_tools.progress import Watch, on_threads
from gguf_tools.report import Report
from gguf_tools.storage import Folder

README, SUMS = CARD_FILES = "README.md", "SHA256SUMS"
SUM = re.compile(r"^([0-9a-f]{64}) [ *](.+)$", re.MULTILINE)
STEP = 1 << 20


def check_cards(outputs: Sequence[Output]) -> None:
    for output in (output for output in outputs if output.writing.card):
        if output.stream is not None:
            raise OptionError("--card: goes beside files, but the output is a stream. Give a path.")
        if odd := [path for path in output.files if not path.name.isprintable()]:
            raise OptionError(f"--card: cannot list {odd[0]}, whose name is no plain text. Give another OUT.")
        folder = output.paths[0].parent
        if (folder / SUMS).exists():
            check_replaceable(folder / SUMS, rb"[0-9a-f]{64} ", "list of checksums", "OUT")
        if (text := _read(folder / README)).strip() and not readme.TABLE.search(text):
            raise OutputError(
                f"{folder / README}: was not written by --card, so it is not replaced. Give another OUT, or add the "
                f"lines {readme.OPENING} and {readme.CLOSING} where the table of files should go."
            )


def write_cards(outputs: Sequence[Output], reports: Sequence[Report], running: Running, watch: Watch) -> None:
    folders: dict[Path, list[Report]] = {}
    for output, report in zip(outputs, reports, strict=True):
        if output.writing.card:
            folder = output.paths[0].parent
            beside = (each for each in (report, report.projector) if each and each.outputs[0].parent.samefile(folder))
            folders.setdefault(folder, []).extend(beside)
    source = outputs[0].source
    repo = None if source.model.from_gguf else source.folder.repo  # a repository of GGUF files is no base model
    for folder, listed in folders.items():
        with as_output_errors(folder / SUMS):
            sums = _checksums([path for each in listed for path in each.outputs], running, watch)
            with locked_folder(folder):  # a batch's workers may share it
                sums = {name: old for old, name in SUM.findall(_read(folder / SUMS))} | sums
                present = sorted(name for name in sums if (folder / name).is_file())
                write_text(folder / SUMS, "".join(f"{sums[name]}  {name}\n" for name in present))
                page = _read(folder / README).strip() or readme.new_page(source.card, repo)
                write_text(folder / README, readme.with_files(page, listed, present))


def _read(path: Path) -> str:
    return Folder.of_file(path).read_text(str(path)) if path.exists() else ""


def _checksums(paths: Sequence[Path], running: Running, watch: Watch) -> dict[str, str]:
    queue, sums = iter(paths), {}

    def work(stop: threading.Event) -> None:
        for path in queue:
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while not stop.is_set() and (data := file.read(STEP)):
                    digest.update(data)
            sums[path.name] = digest.hexdigest()

    def check() -> None:
        if watch.cancel and watch.cancel.is_set():
            raise CancelledError("The conversion was cancelled. Its files are whole, but the card was not written.")

    on_threads(work, min(len(paths), running.threads or usable_cores()), check)
    return sums
