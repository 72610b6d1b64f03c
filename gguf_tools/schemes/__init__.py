"""Step two: recognizes how each weight is quantized. Knows nothing of architectures or GGUF."""

from gguf_tools.schemes.comfy import check_marks
from gguf_tools.schemes.declared import Declared, read_declared
from gguf_tools.schemes.recognize import recognize

__all__ = ["Declared", "check_marks", "read_declared", "recognize"]
