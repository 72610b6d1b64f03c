"""A TOML file of jobs. An option may stand at any level, and the innermost wins."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from gguf_tools.batch.jobs import Job
from gguf_tools.errors import OptionError
from gguf_tools.options import PATH_OPTIONS, Options, is_template
from gguf_tools.parsing import parse_outputs, split_weight
from gguf_tools.sources.hub.names import is_on_hub
from gguf_tools.storage import Folder

Table = dict[str, Any]

PATH_KEYS = ("source", "cache_dir", *PATH_OPTIONS)
HEADING = re.compile(r"""\s*\[\[\s*["']?job["']?\s*(\.\s*["']?output["']?\s*)?\]\]\s*(#.*)?$""")


class Manifest(NamedTuple):
    out_dir: Path
    jobs: list[Job]


def read_manifest(path: Path, out_dir: Path | None, defaults: Options) -> Manifest:
    """Paths in it are relative to its folder. `out_dir` replaces its own."""
    text = Folder.of_file(path).read_text(str(path))
    with _at(str(path)):
        top = _table(tomllib.loads(text), path)
        stated, entries = _text(top, "out_dir"), _tables(top, "job", path)
        if not entries:
            raise OptionError("has no [[job]]. Add one for each source.")
    out_dir = out_dir or path.parent / os.path.expanduser(stated or "")
    jobs: list[Job] = []
    for entry, lines in zip(entries, _lines(text), strict=True):
        places = [f"{path}:{line}" for line in lines] or [str(path)]
        with _at(f"job {len(jobs) + 1} ({places[0]})"):
            outputs = _tables(entry, "output", path) or [{}]
        for output, place in zip(outputs, places[1:] or places * len(outputs), strict=False):
            with _at(f"job {len(jobs) + 1} ({place})"):
                jobs.append(_job({**defaults, **top, **entry, **output}, out_dir, place))
    return Manifest(out_dir, jobs)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OptionError(f"{place}: is not valid TOML ({error}). Correct it.") from None
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from None


def _lines(text: str) -> list[list[int]]:
    """For each job, the line of its heading and those of its outputs'. Jobs that are written inline have none.

    tomllib keeps no positions, so each heading is given a key that holds its own. In a string, that does no harm.
    """
    lines = (f"{line}\n_line = {n}" if HEADING.match(line) else line for n, line in enumerate(text.split("\n"), 1))
    jobs = tomllib.loads("\n".join(lines))["job"]
    tables = ([job, *(job["output"] if isinstance(job.get("output"), list) else ())] for job in jobs)
    return [[table["_line"] for table in own if isinstance(table, dict) and "_line" in table] for own in tables]


def _job(table: Table, out_dir: Path, place: str) -> Job:
    source, out = table.pop("source", None), _text(table, "out")
    if not isinstance(source, str):
        raise OptionError("is without a source. Give it a folder or a hub id, as text.")
    options = cast(Options, table)
    parse_outputs(options)
    if (mmproj := options.get("mmproj")) is not None:  # an output, like `out`
        options["mmproj"] = os.path.join(out_dir, os.path.expanduser(mmproj))
    return Job(source, os.path.join(out_dir, os.path.expanduser(out or "")), options, place)


def _table(table: Table, path: Path) -> Table:
    """With keys as the library spells them, and paths that hold wherever the command runs."""
    table = {key.replace("-", "_"): value for key, value in table.items()}
    for key in PATH_KEYS:
        if isinstance(value := table.get(key), str):
            table[key] = _place(key, value, path.parent)
    if isinstance(adapters := table.get("adapters"), list | dict):
        weighted = adapters.items() if isinstance(adapters, dict) else map(split_weight, map(str, adapters))
        table["adapters"] = {_place("adapters", os.fspath(each), path.parent): weight for each, weight in weighted}
    # TOML makes tables of the dotted keys that these two take.
    return table | {key: _dotted(table[key]) for key in ("set", "metadata") if isinstance(table.get(key), dict)}


def _place(key: str, value: str, folder: Path) -> str:
    place = os.path.join(folder, os.path.expanduser(value))
    return place if os.path.exists(place) or not _may_be_no_path(key, value, folder) else value


def _may_be_no_path(key: str, value: str, folder: Path) -> bool:
    if key == "chat_template":
        return is_template(value)
    return key in ("target", "runtime") or (
        key in ("source", "tokenizer", "base", "adapters") and is_on_hub(value, folder)
    )


def _dotted(table: Table, start: str = "") -> Table:
    flat: Table = {}
    for key, value in table.items():
        flat |= _dotted(value, f"{start}{key}.") if isinstance(value, dict) else {start + key: value}
    return flat


def _tables(parent: Table, key: str, path: Path) -> list[Table]:
    tables = parent.pop(key, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise OptionError(f"{key}: is not a list of tables. Head each with double brackets, as in [[job]].")
    return [_table(table, path) for table in tables]


def _text(table: Table, key: str) -> str | None:
    value = table.pop(key, None)
    if not isinstance(value, str | None):
        raise OptionError(f"{key}: cannot be {value!r}. Give a path as text.")
    return value
