"""The pages about models say what the code does."""

import re

from gguf_tools.architectures import all_families
from gguf_tools.tokenizer.rules import RULES
from tests.support.corpus import ROOT


def first_table(page, heading):
    text = (ROOT / "docs" / page).read_text("utf-8").partition(heading)[2]
    rows = re.search(r"(?m)^\|---.*\n((?:\|.*\n)+)", text)[1].replace("`", "").splitlines()
    return [tuple(cell.strip() for cell in row.strip("|").split("|")) for row in rows]


def test_the_list_of_models_is_the_registry():
    known = {(family.name, family.architecture, ", ".join(family.classes)) for family in all_families()}
    assert set(first_table("models.md", "# Models")) == known


def test_the_list_of_splitting_rules_is_complete():
    assert {name for name, *_ in first_table("tokenizers.md", "## Splitting rules")} == {rule.name for rule in RULES}


def test_the_examples_are_real_code():
    page = (ROOT / "docs/adding-a-family.md").read_text("utf-8")
    whole, test = re.findall(r"(?s)```python\n(.*?)```", page)
    assert whole == (ROOT / "gguf_tools/architectures/families/olmo2.py").read_text("utf-8")
    assert test in (ROOT / "tests/architectures/families/test_olmo2.py").read_text("utf-8")
