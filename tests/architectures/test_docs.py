"""The pages about models say what the code does."""

import re

from gguf_tools.tokenizer.rules import RULES
from tests.support.corpus import ROOT
from tests.support.list_of_models import rows_of_models


def first_table(page, heading):
    text = (ROOT / "docs" / page).read_text("utf-8").partition(heading)[2]
    rows = re.search(r"(?m)^\|---.*\n((?:\|.*\n)+)", text)[1].replace("`", "").splitlines()
    return [tuple(cell.strip() for cell in row.strip("|").split("|")) for row in rows]


def test_the_list_of_models_is_the_registry():
    assert first_table("models.md", "## The list") == rows_of_models(), "Run python -m tests.support.list_of_models"


def test_the_list_of_splitting_rules_is_complete():
    assert {name for name, *_ in first_table("tokenizers.md", "## Splitting rules")} == {rule.name for rule in RULES}


def test_the_examples_are_real_code():
    page = (ROOT / "docs/adding-a-family.md").read_text("utf-8")
    whole, test = re.findall(r"(?s)```python\n(.*?)```", page)
    assert whole == (ROOT / "gguf_tools/architectures/families/olmo2.py").read_text("utf-8")
    assert test in (ROOT / "tests/architectures/families/test_olmo2.py").read_text("utf-8")
