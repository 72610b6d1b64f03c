"""A TOML file of jobs. An option may stand at any level, and the innermost wins."""

import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple, cast

from gguf_tools.batch.jobs import Job
from gguf_tools.errors import OptionError
from gguf_tools.options import PATH_OPTIONS, Options, is_hub_id, is_template, is_url, parse_options
from gguf_tools.storage import Folder

Table = dict[str, Any]

PATH_KEYS = ("source", *PATH_OPTIONS)


class Manifest(NamedTuple):
    out_dir: Path
    jobs: list[Job]


def read_manifest(path: Path, out_dir: Path | None, defaults: Options) -> Manifest:
    """Paths in it are relative to its folder. `out_dir` replaces its own."""
    try:
        top = _table(tomllib.loads(Folder.of_file(path).read_text(str(path))), path)
        stated, entries = _text(top, "out_dir"), _tables(top, "job", path)
        if not entries:
            raise OptionError("has no [[job]]. Add one for each source.")
        out_dir = out_dir or path.parent / os.path.expanduser(stated or "")
        shared = {**defaults, **top}
        jobs = []
        for entry in entries:
            outputs = _tables(entry, "output", path) or [{}]
            jobs += [_job(shared | entry | output, out_dir) for output in outputs]
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OptionError(f"{path}: is not valid TOML ({error}). Correct it.") from None
    except OptionError as error:
        raise OptionError(f"{path}: {error}") from None
    return Manifest(out_dir, jobs)


def _job(table: Table, out_dir: Path) -> Job:
    source, out = table.pop("source", None), _text(table, "out")
    if not isinstance(source, str):
        raise OptionError("has a job without a source. Give each a folder or a hub id, as text.")
    options = cast(Options, table)
    parse_options(options)
    if (mmproj := options.get("mmproj")) is not None:  # an output, like `out`
        options["mmproj"] = os.path.join(out_dir, os.path.expanduser(mmproj))
    return Job(source, os.path.join(out_dir, os.path.expanduser(out or "")), options)


def _table(table: Table, path: Path) -> Table:
    """With keys as the library spells them, and paths that hold wherever the command runs."""
    table = {key.replace("-", "_"): value for key, value in table.items()}
    for key in PATH_KEYS:
        if isinstance(value := table.get(key), str):
            place = os.path.join(path.parent, os.path.expanduser(value))
            if os.path.exists(place) or not _may_be_no_path(key, value, path.parent):
                table[key] = place
    # TOML makes tables of the dotted keys that these two take.
    return table | {key: _dotted(table[key]) for key in ("set", "metadata") if isinstance(table.get(key), dict)}


def _may_be_no_path(key: str, value: str, folder: Path) -> bool:
    if key == "chat_template":
        return is_template(value)
    return key == "target" or (key in ("source", "tokenizer") and (is_hub_id(value, folder) or is_url(value, folder)))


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
