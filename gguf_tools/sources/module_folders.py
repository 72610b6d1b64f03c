"""The subfolders in which sentence-transformers saves what follows a model, such as 1_Pooling and 2_Dense."""

import re
from pathlib import Path

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.sources.safetensors import read_header
from gguf_tools.storage import Folder, Reader, StoredTensor

MODULES = "modules.json"
MODULE_FILE = re.compile(r"([0-9]{1,3}_\w+)/(config\.json|model\.safetensors)")


def module_files(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.glob("[0-9]*_*/*")) if (folder / MODULES).exists() else ()
    return {name: path for path in paths if MODULE_FILE.fullmatch(name := path.relative_to(folder).as_posix())}


def module_tensors(folder: Folder) -> dict[str, StoredTensor]:
    """Each under its subfolder's name, as in 2_Dense.linear.weight."""
    matches = map(MODULE_FILE.fullmatch, folder.files if MODULES in folder else ())
    tensors = {}
    with Reader() as reader:
        for match in (match for match in matches if match and match[2] == "model.safetensors"):
            for tensor in read_header(folder.files[match[0]], reader).tensors:
                name = f"{match[1]}.{tensor.name}"
                tensors[name] = tensor._replace(name=name)
            if len(tensors) > limits.TENSORS:
                raise SourceError(f"{match[0]}: has over {limits.TENSORS:,} tensors, past the limit. Check the file.")
    return tensors
