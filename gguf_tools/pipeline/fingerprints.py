"""Digests of what an output is made from, so that work from different runs is joined only if it belongs together."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gguf_tools.options import PATH_OPTIONS, Reading, Writing
from gguf_tools.output.resumable import Origin
from gguf_tools.pipeline.outputs import Output, all_files
from gguf_tools.pipeline.source import Source
from gguf_tools.storage import LocalFile, Reader
from gguf_tools.version import __version__

SAMPLES, SAMPLE_BYTES = 1024, 16 << 10  # of all local files together


def origin_of(outputs: Sequence[Output]) -> Origin:
    """For runs that see the very same files: a local one counts as changed if its times have."""
    source = outputs[0].source
    shards = [shard.path for shard in source.shards if isinstance(shard, LocalFile)]
    known = set(shards)
    named = [path for output in outputs for path in output.inputs if path not in known]
    options = {
        "files": [(path.name, _digest(layout.header)) for path, layout in all_files(outputs).items()],
        "options": [(_telling(output.reading), _telling(output.writing)) for output in outputs],
        "named": _states(named),
    }
    return Origin(__version__, _digest_of([_description(source), _states(shards)]), _digest_of(options))


def fingerprint(output: Output) -> str:
    """For machines that each have a copy: a hub's model counts by its commit, and a local file by samples."""
    files = [shard for shard in output.source.shards if isinstance(shard, LocalFile)]
    files += [LocalFile(Path(output.writing.imatrix))] if output.writing.imatrix else []
    facts = {
        "source": [_description(output.source), *_samples(files)],
        "headers": [_digest(layout.header) for layout in output.layouts],  # with our version, and every type
        "methods": [tensor.method for tensor in output.plan.tensors],
    }
    return _digest_of(facts)


def marked(output: Output, known_fingerprint: str = "") -> Output:
    """Each file of a split says which others it belongs with."""
    if len(output.layouts) == 1:
        return output
    mark = known_fingerprint or fingerprint(output)
    return replace(output, layouts=tuple(layout.marked(mark) for layout in output.layouts))


def _description(source: Source) -> list[object]:
    """All but the weights."""
    folder = source.folder
    configs = [name for name in sorted(folder.files) if name.endswith(("config.json", "params.json"))]
    return [
        (folder.revision, folder.subfolder),
        [_digest(folder.read_bytes(name)) for name in configs if isinstance(folder.files[name], LocalFile)],
        [(adapter.folder.revision, adapter.config.values, adapter.share) for adapter in source.adapters],
    ]


def _samples(files: Sequence[LocalFile]) -> Iterator[str]:
    step = max(SAMPLE_BYTES, sum(file.size for file in files) // SAMPLES)
    with Reader() as reader:
        for file in files:
            for start in range(0, file.size, step):
                yield _digest(reader.read(file, start, min(SAMPLE_BYTES, file.size - start)))


def _telling(choices: Reading | Writing) -> dict[str, Any]:
    """Streaming changes no byte, and a path has many spellings: the headers and the inputs show what it led to."""
    silent = *PATH_OPTIONS, "stream", "hub", "mmproj", "adapters"
    return {key: value for key, value in vars(choices).items() if key not in silent}


def _states(paths: Sequence[Path]) -> list[tuple[int, int, int]]:
    """Copying tools set the time of modification back, but not that of change."""
    return [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(os.stat, filter(os.path.isfile, paths))]


def _digest_of(facts: object) -> str:
    return _digest(json.dumps(facts, default=str).encode())


def _digest(data: bytes | bytearray) -> str:
    return hashlib.sha256(data).hexdigest()
