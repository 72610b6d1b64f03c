"""gguf-convert architectures"""

import json

from gguf_tools.cli import flags
from gguf_tools.cli.text import show, table


def architectures(as_json: flags.Json = False) -> None:
    """List the models that can be converted."""
    from gguf_tools.architectures import all_families

    families = all_families()
    if as_json:
        rows = [{"family": each.name, "architecture": each.architecture, "classes": each.classes} for each in families]
        print(json.dumps({"format": 1, "families": rows}, indent=1))
    else:
        lines = [(each.name, each.architecture, ", ".join(each.classes)) for each in families]
        show(table([("family", "in GGUF", "in config.json"), *lines]))
