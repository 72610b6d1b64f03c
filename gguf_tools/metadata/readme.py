"""The README of a repository of GGUF files. Whatever comes from a checkpoint stays text in it."""

import math
import re
from collections.abc import Collection, Iterable
from urllib.parse import quote, unquote

import yaml

from gguf_tools.errors import in_bytes, printable
from gguf_tools.metadata.card import Card
from gguf_tools.options import HUB_ID
from gguf_tools.report import Report
from gguf_tools.targets.releases import builds_from

OPENING, CLOSING = "<!-- gguf-convert files -->", "<!-- end of files -->"
TABLE = re.compile(f"^{OPENING}$(.*?)^{CLOSING}$", re.MULTILINE | re.DOTALL)
ROW = re.compile(r"^\| \[.*?(?<!\\)\]\(\./([\w.~%-]+)\).*$", re.MULTILINE)
HEAD = "| File | Type | Size | Weight error | Right on |", "|---|---|---|---|---|"
LEGEND = (
    "Weight error is the root mean square of what rounding changed, over that of the weights that were rounded. "
    "To check a download: `sha256sum --check --ignore-missing SHA256SUMS`."
)
HUB = "https://huggingface.co/"


def new_page(card: Card, repo: str | None) -> str:
    """`repo` is the source's id on the hub. Without it, only the models that the source builds on are known."""
    facts = card.facts
    ancestors = (str(each.get("repo_url")).removeprefix(HUB) for each in facts.base_models or ())
    licenses = facts.license.split(",") if facts.license else []
    fields = {
        "base_model": repo or list(filter(HUB_ID.fullmatch, ancestors)),
        "base_model_relation": repo and "quantized",
        "license": licenses[0] if len(licenses) == 1 else licenses,
        "license_name": facts.license_name,
        "license_link": facts.license_link,
        "language": facts.languages,
        "quantized_by": facts.quantized_by,
        "tags": list(dict.fromkeys(["gguf", *(facts.tags or ())])),
    }
    lines = {
        key: printable(value) if isinstance(value, str) else list(map(printable, value))
        for key, value in fields.items()
        if value
    }
    front = yaml.safe_dump(lines, allow_unicode=True, sort_keys=False, width=math.inf)
    origin = f"[{_escaped(repo)}]({HUB}{quote(repo)})" if repo else _escaped(card.name)
    return f"---\n{front}---\n\n# {_escaped(card.name)}\n\nGGUF files of {origin}.\n\n{OPENING}\n{CLOSING}"


def with_files(page: str, reports: Iterable[Report], present: Collection[str]) -> str:
    """With a row for each report, beside those of other files that are still there. All else on the page stays."""
    table = TABLE.search(page)
    assert table
    rows = {unquote(row[1]): row[0] for row in ROW.finditer(table[1])}
    rows |= {report.outputs[0].name: _row(report) for report in reports}
    lines = "", "", *HEAD, *(row for name, row in rows.items() if name in present), "", LEGEND, "", ""
    return page[: table.start(1)] + "\n".join(lines) + page[table.end(1) :] + "\n"


def _row(report: Report) -> str:
    name, count, error = report.outputs[0].name, len(report.outputs), report.weight_error
    cells = (
        f"[{_escaped(name)}](./{quote(name, safe='')})" + (f", in {count} parts" if count > 1 else ""),
        _escaped(report.file_type),
        in_bytes(report.size),
        f"{error or 0:.2g}",
        _escaped(builds_from(report.oldest_build)),
    )
    return f"| {' | '.join(cells)} |"


def _escaped(text: str) -> str:
    """Of punctuation, only what can never be markup stays bare. An underscore within a word cannot."""
    return re.sub(r"[!-'*+/:<-@\[-^`{-~]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", r"\\\g<0>", printable(text))
