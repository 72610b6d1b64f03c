"""Where a file came from, and every refusal that the user overruled. Never a local path."""

import json
import os
from pathlib import Path

from gguf_tools.gguf_file import Metadata
from gguf_tools.options import Reading
from gguf_tools.sources.checkpoint import without_url
from gguf_tools.storage import Folder
from gguf_tools.storage.text import as_utf8
from gguf_tools.version import __version__


def provenance(folder: Folder, reading: Reading) -> Metadata:
    keys: Metadata = {"gguf_tools.version": __version__}
    if folder.repo:
        keys["general.source.huggingface.repository"] = folder.repo
    if folder.revision:
        keys["gguf_tools.source.revision"] = folder.revision
    if folder.repo and folder.subfolder:
        keys["gguf_tools.source.subfolder"] = folder.subfolder
    overrides = [f"--set {key}={json.dumps(value)}" for key, value in reading.set.items()]
    overrides += [f"--drop {pattern}" for pattern in reading.drop]
    if reading.architecture:
        overrides.append(f"--architecture {reading.architecture}")
    if reading.pre_tokenizer:
        overrides.append(f"--pre-tokenizer {reading.pre_tokenizer}")
    if reading.tokenizer:
        overrides.append(f"--tokenizer {as_utf8(Path(os.path.abspath(without_url(reading.tokenizer))).name)}")
    return keys | ({"gguf_tools.overrides": overrides} if overrides else {})
