"""Holds a GGUF file against its source.

It shares with the writer only the reading of headers and the families' names and layouts. Schemes are read a second
time, the plan is never made, and values are decoded by numpy, the gguf package and the `verify_*` kernels.
"""

from gguf_tools.checks.verification.running import RunOn
from gguf_tools.checks.verification.verify import verify
