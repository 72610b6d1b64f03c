"""The Weight type: a lazy description of a tensor, whose operations are the same for every encoding."""

from gguf_tools.weights.encoding import BadValuesError, Band, Encoding, Loss, OutOfRangeError
from gguf_tools.weights.inventory import Inventory
from gguf_tools.weights.matrix import Matrix, Plane, StoredPlane
from gguf_tools.weights.piece import Piece
from gguf_tools.weights.weight import Selection, Weight, computed, concatenate, constant, matrix_count, plain, stack
