"""The `gguf-convert` command: flags in, text out, and no decisions."""

from gguf_tools.cli.app import main
