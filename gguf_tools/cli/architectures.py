"""gguf-convert architectures"""

import json

from gguf_tools.cli import flags
from gguf_tools.cli.text import show, table


def architectures(as_json: flags.Json = False) -> None:
    """List the models that can be converted, and the llama.cpp builds that run them."""
    from gguf_tools.architectures import all_families, measurements_of

    families = [(each, measurements_of(each.architecture).get("builds", [])) for each in all_families()]
    if as_json:
        rows = [
            {
                "family": each.name,
                "architecture": each.architecture,
                "classes": each.classes,
                "builds": builds,
                "projector": each.has_projector,
            }
            for each, builds in families
        ]
        print(json.dumps({"format": 1, "families": rows}, indent=1))
    else:
        lines = [
            (
                each.name,
                each.architecture,
                each.traits.runtime or " ".join(builds),
                "yes" * each.has_projector,
                ", ".join(each.classes),
            )
            for each, builds in families
        ]
        show(table([("family", "in GGUF", "runs on", "projector", "in config.json"), *lines]))
