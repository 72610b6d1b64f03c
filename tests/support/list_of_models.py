"""The list in docs/models.md. Running this writes it there."""

import re

from gguf_tools.architectures import all_families, measurements_of
from tests.support.corpus import ROOT


def rows_of_models():
    def row(family):
        oldest = family.traits.runtime or measurements_of(family.architecture)["builds"][0]
        return family.name, family.architecture, oldest, "yes" * family.has_projector, ", ".join(family.classes)

    return sorted(map(row, all_families()), key=lambda row: row[0].lower())


def as_markdown(name, architecture, oldest, projector, classes):
    classes = re.sub(r"[^, ]+", r"`\g<0>`", classes)
    return f"| {name} | `{architecture}` | {oldest} | {projector} | {classes} |\n"


if __name__ == "__main__":
    page = ROOT / "docs/models.md"
    table = "".join(as_markdown(*row) for row in rows_of_models())
    page.write_text(
        re.sub(r"(?s)(## The list.*?\|---\|\n).*", lambda found: found[1] + table, page.read_text("utf-8")), "utf-8"
    )
