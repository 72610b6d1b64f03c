"""Model folders as people have them: copies of the fixtures, each with one everyday accident."""

import runpy

from tests.support.corpus import CORPUS
from tests.support.folders.accepted import ACCEPTED
from tests.support.folders.case import Case
from tests.support.folders.refused import REFUSED


def _cases_of_the_corpus():
    script = CORPUS and CORPUS / "folders/make.py"
    listed = runpy.run_path(str(script))["cases"] if script and script.exists() else {}
    return {
        name: Case(entry["base"], alter, entry["expect"] == "refuse", entry["mentions"], entry.get("metadata", {}))
        for name, (alter, entry) in listed.items()
    }


CASES = _cases_of_the_corpus() | ACCEPTED | REFUSED
