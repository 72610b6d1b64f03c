"""The source's tokenizer, run by its makers' libraries and not read by ours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.findings import Fault
from gguf_tools.storage import Folder


@dataclass(frozen=True)
class SourceTokenizer:
    encode: Callable[[str], list[int]]
    token: Callable[[int], str | None]

    def faults(self, tokens: list[str]) -> Iterator[Fault]:
        """llama.cpp wants the spaces of an added token spelled out."""
        for number, found in enumerate(tokens):
            expected = self.token(number)
            if expected and found not in (expected, expected.replace("▁", " ")):
                detail = f"token {number} is {found[:80]!r}, but the source's tokenizer has {expected[:80]!r}"
                yield Fault("tokenizer.ggml.tokens", "wrong vocabulary", detail)
                return


def load_tokenizer(folder: Folder) -> SourceTokenizer | None:
    """None if it is in neither of the two formats that hold a whole tokenizer."""
    for name, load in ("tokenizer.json", _from_json), ("tokenizer.model", _from_sentencepiece):
        if name in folder:
            try:
                return load(folder, name)
            except SourceError:
                raise
            except Exception:  # tokenizers raises no narrower kind
                return None
    return None


def _from_json(folder: Folder, name: str) -> SourceTokenizer:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(folder.read_text(name, limits.TEXT_BYTES))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return SourceTokenizer(lambda text: tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.id_to_token)


def _from_sentencepiece(folder: Folder, name: str) -> SourceTokenizer:
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=bytes(folder.read_bytes(name, limits.TEXT_BYTES)))
    # Its pieces are not compared, because added tokens from other files may replace them.
    return SourceTokenizer(model.encode, lambda _: None)
