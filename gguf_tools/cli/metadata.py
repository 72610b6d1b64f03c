"""gguf-convert metadata FILE [KEY]"""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gguf_tools.cli import flags
from gguf_tools.cli.text import progress_display, show
from gguf_tools.errors import OptionError
from gguf_tools.options import Options, Running
from gguf_tools.parsing import parse_options
from gguf_tools.progress import Watch

if TYPE_CHECKING:
    from gguf_tools.metadata.edits import Edits
    from gguf_tools.sources.gguf_files import GgufFile


def metadata(
    file: Annotated[str, Argument(metavar="FILE", help="A GGUF file, here or on the hub; of a split, any part.")],
    key: Annotated[str | None, Argument(metavar="KEY", help="Print this key's value in full.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change or add a key; KEY:TYPE=VALUE gives a type. Repeatable."),
    ] = None,
    removals: Annotated[list[str] | None, Option("--remove", metavar="KEY", help="Remove a key. Repeatable.")] = None,
    chat_template: flags.ChatTemplate = None,
    output: Annotated[
        str | None, Option(metavar="OUT", help="Write to this file or folder, and leave FILE as it is.")
    ] = None,
    as_json: flags.Json = False,
    no_sync: flags.NoSync = False,
    stream: flags.Stream = False,
    revision: flags.Revision = None,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Print a GGUF file's keys, or change them without converting again."""
    from gguf_tools.cli import keys
    from gguf_tools.metadata.edits import Edits
    from gguf_tools.sources.gguf_files import open_gguf

    edits = Edits(assignments or (), removals or (), chat_template)
    writes = bool(edits) or output is not None
    if writes and key is not None:
        raise OptionError(f"{key}: is a key to print, but the file is to be written. To change it, use --set.")
    hub = parse_options(Options(revision=revision, cache_dir=cache_dir)).reading.hub
    opened = open_gguf(file, stream or not writes, hub, any_type=True)
    if writes:
        _write(opened, edits, output, Running(sync=not no_sync), as_json)
    elif key is None:
        keys.print_all(opened.parts[0].metadata, as_json)
    else:
        keys.print_one(key, opened.parts[0].metadata, as_json)


def _write(file: "GgufFile", edits: "Edits", output: str | None, running: Running, as_json: bool) -> None:
    from gguf_tools.cli import keys
    from gguf_tools.metadata.edits import changed
    from gguf_tools.pipeline.rekeying import destinations, write_with_keys
    from gguf_tools.tokenizer.chat_templates import template_faults

    before = file.parts[0].metadata
    changes = edits.changes(before)
    paths = destinations(file, output) if changes or output is not None else ()
    after = changed(before, changes)
    if paths:
        write_with_keys(file, after, paths, running, Watch(display=progress_display))
    notes = [*template_faults({change.key: change.new for change in changes if change.new}), *file.folder.notes]
    if paths and output is None and paths[0].with_name("SHA256SUMS").exists():
        notes.append(f"SHA256SUMS is now outdated for {paths[0].name}.")
    if as_json:
        result = {"files": list(map(str, paths)), "changes": keys.changes_as_json(changes), "warnings": notes}
        print(json.dumps(result, indent=1))
    else:
        outcome = [f"Wrote {path}" for path in paths] or ["The file has these values already, and stays as it is."]
        show([*keys.change_lines(changes, after), *outcome, *(f"Note: {each}" for each in notes)])
