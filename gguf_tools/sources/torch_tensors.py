"""torch's tensors as stored tensors. Importing this imports torch."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import StoredTensor, Stream

DTYPE_NAMES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
}


class TensorBlob:
    """A tensor's values in row-major order. Only what is read leaves the device that it is on."""

    def __init__(self, label: str, size: int, load: Callable[[], torch.Tensor], check: Callable[[], None]) -> None:
        self.label, self.size, self._load, self._check = label, size, load, check

    def open(self) -> Stream:
        tensor = self._load().resolve_neg().contiguous()
        return _TensorStream(tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8))

    def check_unchanged(self) -> None:
        self._check()


class _TensorStream:
    def __init__(self, data: torch.Tensor) -> None:
        self.data, self.position = data, 0

    def seek(self, offset: int) -> None:
        self.position = offset

    def readinto(self, buffer: memoryview) -> int:
        part = self.data[self.position : self.position + len(buffer)].cpu().numpy()
        buffer[: len(part)] = part.data
        self.position += len(part)
        return len(part)

    def close(self) -> None:
        """There is nothing to release."""


def stored_tensors(state: Mapping[str, Any]) -> dict[str, StoredTensor]:
    """Tied weights share a blob, so that they are known to be equal without being read."""
    blobs: dict[object, TensorBlob] = {}
    tensors = {}
    for name, tensor in state.items():
        dtype = dtype_name(name, tensor)
        if tensor.is_meta:
            raise SourceError(f"{name}: has no values, because it is offloaded. Save the model, and give its folder.")
        place = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        blob = blobs.setdefault(place, TensorBlob(name, tensor.nbytes, tensor.detach, _guard(name, tensor)))
        tensors[name] = StoredTensor(name, dtype, tuple(tensor.shape), blob, 0)
    return tensors


def dtype_name(name: object, tensor: object) -> str:
    """safetensors' name. Refuses whatever is not a plain tensor under a name."""
    if not isinstance(name, str) or not isinstance(tensor, torch.Tensor):
        raise SourceError(
            f"{name}: is a {type(tensor).__name__}, not a named tensor. Give only the model's state dict."
        )
    dtype = str(tensor.dtype).removeprefix("torch.")
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or dtype not in DTYPE_NAMES:
        raise UnsupportedError(
            f"{name}: is a {type(tensor).__name__} of {dtype} ({tensor.layout}), which cannot be read. "
            "Save the model with save_pretrained, and give its folder."
        )
    return DTYPE_NAMES[dtype]


def _guard(name: str, tensor: torch.Tensor) -> Callable[[], None]:
    def version() -> int:
        return 0 if tensor.is_inference() else tensor._version

    seen = version()

    def check() -> None:
        if version() != seen:
            raise SourceError(
                f"{name}: changed while it was being read. Pause the training while it is converted.", code="changed"
            )

    return check
