"""A batch's report on disk."""

from pathlib import Path

from gguf_tools.batch.jobs import BatchReport
from gguf_tools.errors import OutputError
from gguf_tools.output.destination import unwritable
from gguf_tools.output.write import write_text

START = b'{\n "format": '  # of every report


def check_report_path(path: Path) -> None:
    """Before the night's work, not after it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not (path.is_file() and _start(path) in (START, b"")):
            raise OutputError(f"{path}: exists and is no report, so it is not replaced. Give another --report.")
    except (OSError, ValueError) as error:
        raise unwritable(path, error) from error


def save_report(report: BatchReport, path: Path) -> None:
    write_text(path, f"{report.to_json()}\n")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(START))
