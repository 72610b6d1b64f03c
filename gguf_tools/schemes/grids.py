"""Which values each stored scale covers."""

from typing import NamedTuple

from gguf_tools.errors import SourceError
from gguf_tools.schemes.companions import EXPONENTS
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.storage import StoredTensor
from gguf_tools.weights import StoredPlane

USUAL_BLOCK = 128
MX_BLOCK = 32


class Grid(NamedTuple):
    down: int  # how many scales there are
    across: int
    height: int  # of the block that each covers
    width: int

    def plane(self, tensor: StoredTensor, *, as_scales: bool = False) -> StoredPlane:
        return StoredPlane(tensor.reshape(self.down, self.across), repeat=self.height, as_scales=as_scales)


def find_grid(stored: StoredWeight, shape: tuple[int, int], scales: StoredTensor) -> Grid:
    rows, columns = shape
    if scales.size == 1:
        return Grid(1, 1, rows, columns)
    if scales.shape in ((rows,), (rows, 1)):
        return Grid(rows, 1, 1, columns)
    if scales.shape == (1, columns):  # per output, of a weight that is stored input-major
        return Grid(1, columns, rows, 1)

    blocks = set(stored.declared.blocks)
    match scales.shape:
        case (down, 1, across, 1) if rows % down == 0 and columns % across == 0 and not blocks:
            blocks = {(rows // down, columns // across)}
        case (down, 1, across, 1) | (down, across):
            pass
        case _:
            raise stored.damaged(f"has scales that are {scales}, for {rows} × {columns} codes")
    # Edge blocks may be partial, so dividing the shapes cannot give the block size; it can only confirm a usual one.
    if not blocks and (down * USUAL_BLOCK, across * USUAL_BLOCK) == (rows, columns):
        blocks = {(USUAL_BLOCK, USUAL_BLOCK)}
    if scales.dtype in EXPONENTS and (down, across * MX_BLOCK) == (rows, columns):
        blocks = {(1, MX_BLOCK)}

    fitting = [block for block in blocks if (-(-rows // block[0]), -(-columns // block[1])) == (down, across)]
    if len(fitting) != 1:
        raise SourceError(
            f"{stored.name}: has {down} × {across} scales for {rows} × {columns} codes, and config.json gives no one "
            "block size that fits. If you know it, pass --set quantization_config.weight_block_size=[ROWS,COLUMNS]."
        )
    return Grid(down, across, *fitting[0])
