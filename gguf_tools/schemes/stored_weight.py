"""The stored tensors that together make one weight."""

from dataclasses import dataclass

from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.schemes.companions import Companions
from gguf_tools.schemes.foreign import CONVERT_THE_ORIGINAL
from gguf_tools.schemes.quantization_config import QuantizationConfig
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.storage.settings import LARGEST_FLOAT32
from gguf_tools.weights import Encoding, Matrix, Piece, Plane, Weight

# Whether each is stored as its reciprocal.
INPUT_SCALES = {"input_scale": False, "activation_scale": False, "input_global_scale": True}
CACHE_SCALES = ("k_scale", "v_scale")


@dataclass(slots=True)
class StoredWeight:
    """A scheme takes the tensors that it understands. Any that remain are an error."""

    name: str
    tensors: dict[str, StoredTensor]  # by role: weight, weight_scale, ...
    companions: Companions
    declared: QuantizationConfig

    def dtype(self, *roles: str) -> str | None:
        for role in roles:
            if role in self.tensors:
                return self.tensors[role].dtype
        return None

    def take(self, *roles: str) -> StoredTensor:
        """The first of a role's spellings that is stored."""
        for role in roles:
            if role in self.tensors:
                return self.tensors.pop(role)
        raise self.damaged(f"has no {' or '.join(roles)}, without which its values are unknown")

    def number(self, tensor: StoredTensor) -> float:
        if tensor.size != 1 or (tensor.blob, tensor.offset) not in self.companions.numbers:
            raise self.damaged(f"has a scale that is {tensor}, where one float belongs")
        return self.companions.numbers[tensor.blob, tensor.offset]

    def global_scale(self, tensor: StoredTensor, *, divides: bool = False) -> float:
        """As a multiplier. Zero is the scale of a weight that is all zeros."""
        value = self.number(tensor)
        if not 0 <= value < LARGEST_FLOAT32 or (divides and value < 1e-38):
            raise self.damaged(f"has a global scale of {value}")
        return 1 / value if divides else value

    def four_bit_layout(
        self, scheme: str, codes: StoredTensor, scales: StoredTensor, block: int
    ) -> tuple[tuple[int, int], bool]:
        """The matrix's shape, and whether it is stored input-major, as Llama 4's and gpt-oss's experts are."""
        if len(codes.shape) != 2 or len(scales.shape) != 2:
            raise self.damaged(f"has {scheme} codes that are {codes} and scales that are {scales}")
        down, across = scales.shape
        if codes.shape == (down, across * block // 2):
            return (down, across * block), False
        if codes.shape == (down * block // 2, across):  # the blocks still run along the inputs
            return (across, down * block), True
        raise self.unsupported(f"is {scheme} with codes {codes} and scales {scales}, so not in blocks of {block}")

    def weight(
        self,
        shape: tuple[int, int],
        encoding: Encoding,
        planes: tuple[Plane, ...],
        global_scale: float | None = None,
    ) -> Weight:
        """Finishes a matrix with the companions that any scheme may have."""
        columns = self.tensors.pop("pre_quant_scale", None)
        if columns and (columns.size != shape[1] or columns.dtype not in FLOATS):
            raise self.damaged(f"has a pre_quant_scale that is {columns}, for {shape[1]} columns")
        weight_only = self.tensors.keys().isdisjoint(INPUT_SCALES)
        scales = global_scale, columns, None if weight_only else self._input_scale(), self._cache_scale()
        return Weight(shape, (Piece.whole(Matrix(self.name, shape, encoding, planes, *scales, weight_only)),))

    def split_stack(self, count: int) -> list["StoredWeight"]:
        """One for each of the experts that are stored together. A single scale belongs to them all."""
        for role, tensor in self.tensors.items():
            if tensor.size != 1 and tensor.shape[0] != count:
                raise self.damaged(f"has a {role} that is {tensor}, for {count} experts")
        experts = (
            {role: tensor if tensor.size == 1 else tensor.at(index) for role, tensor in self.tensors.items()}
            for index in range(count)
        )
        return [StoredWeight(self.name, tensors, self.companions, self.declared) for tensors in experts]

    def damaged(self, cause: str) -> SourceError:
        return SourceError(f"{self.name}: {cause}. The checkpoint is damaged: download or export it again.")

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name}: {what}, which this converter cannot read. {CONVERT_THE_ORIGINAL}")

    def _input_scale(self) -> float | None:
        role = next(filter(self.tensors.__contains__, INPUT_SCALES))
        value = self.number(self.take(role))
        if 1e-38 < value < LARGEST_FLOAT32:
            return 1 / value if INPUT_SCALES[role] else value
        if value == 0 or ".experts." in self.name:  # calibration never reached it, so it may hold anything
            return None
        raise self.damaged(f"has an {role} of {value}")

    def _cache_scale(self) -> float | None:
        role = next(filter(self.tensors.__contains__, CACHE_SCALES), None)
        if role is None:
            return None
        value = self.number(self.take(role))
        if not 0 <= value < LARGEST_FLOAT32:
            raise self.damaged(f"has a {role} of {value}")
        return value or None
