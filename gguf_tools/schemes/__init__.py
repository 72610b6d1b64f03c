"""Recognizes how each weight is quantized. Knows nothing of architectures or GGUF."""

from gguf_tools.schemes.foreign import check_marks
from gguf_tools.schemes.quantization_config import QuantizationConfig, read_quantization_config
from gguf_tools.schemes.recognize import recognize
