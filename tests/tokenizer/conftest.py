import shutil

import pytest

from tests.support.corpus import LLAMA, MIXTRAL
from tests.support.stand_ins import add_blank_model


def blank_model_with(source, folder):
    folder.mkdir()
    for path in source.glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)
    return add_blank_model(folder, 528)  # 16 rows to spare


@pytest.fixture
def bpe(tmp_path):
    """A byte-level tokenizer whose special tokens are 506 (BOS) to 511 (EOS)."""
    return blank_model_with(LLAMA, tmp_path / "bpe")


@pytest.fixture
def spm(tmp_path):
    """A SentencePiece tokenizer of 512 tokens, in both of its files."""
    return blank_model_with(MIXTRAL, tmp_path / "spm")
