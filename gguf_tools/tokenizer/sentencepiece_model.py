"""SentencePiece's own file, of BPE or Unigram. Meta and GLM-4 give its usual name to a tiktoken file."""

from typing import Any

from gguf import TokenType

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder
from gguf_tools.storage.text import check_is_content
from gguf_tools.tokenizer import tiktoken_model, unigram
from gguf_tools.tokenizer.merges import NEVER_MERGED
from gguf_tools.tokenizer.splitting import WAY_OUT
from gguf_tools.tokenizer.vocabulary import Vocabulary


def read(folder: Folder, file: str, pre: str | None) -> Vocabulary:
    data = folder.read_bytes(file)
    check_is_content(data, file)
    if tiktoken_model.FIRST_LINE.match(data):
        return tiktoken_model.read(folder, file, pre)
    model = _parse(bytes(data), file)
    pieces, spec, normalizer = model.pieces, model.trainer_spec, model.normalizer_spec

    # SentencePiece numbers its kinds of piece as GGUF does.
    types = {number: TokenType(piece.type) for number, piece in enumerate(pieces) if piece.type != TokenType.NORMAL}
    is_unigram = spec.model_type == spec.UNIGRAM
    if not is_unigram and (spec.model_type != spec.BPE or list(types.values()).count(TokenType.BYTE) != 256):
        raise UnsupportedError(
            f"{file}: is neither Unigram nor BPE with a token for every byte, as llama.cpp needs. "
            "If the model has such a tokenizer, pass --tokenizer DIR."
        )
    changes_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    marks_otherwise = spec.treat_whitespace_as_suffix or not normalizer.escape_whitespaces
    if pre is None and (marks_otherwise or (changes_text and not is_unigram)):
        raise UnsupportedError(f"{file}: normalizes text in a way that llama.cpp lacks. {WAY_OUT}")

    tokens: list[str | None] = [piece.piece for piece in pieces]
    # llama.cpp matches and prints a user-defined piece as it is spelled, so its spaces must be real ones.
    for number, kind in types.items():
        if kind == TokenType.USER_DEFINED:
            tokens[number] = pieces[number].piece.replace("▁", " ")
    scores = [piece.score for piece in pieces]
    ids = {"unk": spec.unk_id, "bos": spec.bos_id, "eos": spec.eos_id, "pad": spec.pad_id}
    roles = {role: pieces[number].piece for role, number in ids.items() if 0 <= number < len(pieces)}
    vocabulary = Vocabulary(file, "llama", pre or "default", tokens, types, None, scores, normalizer.add_dummy_prefix)
    # The file does not say whether BOS is added, and transformers then adds it.
    vocabulary.roles, vocabulary.adds_bos, vocabulary.is_byte_level = roles, True, False
    if is_unigram:
        _as_unigram(vocabulary, scores, normalizer)
    return vocabulary


def _parse(data: bytes, file: str) -> Any:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    pieces = model.pieces
    if not 0 < len(pieces) <= limits.VOCABULARY or not all(isinstance(piece.piece, str) for piece in pieces):
        raise SourceError(f"{file}: is not a SentencePiece model. Download it again, or pass --tokenizer DIR.")
    return model


def _as_unigram(vocabulary: Vocabulary, scores: list[float], normalizer: Any) -> None:
    if normalizer.add_dummy_prefix or normalizer.remove_extra_whitespaces:
        unigram.keep_spacing_after_own_pieces(vocabulary, scores, bool(normalizer.precompiled_charsmap))
    unigram.fit(vocabulary, scores, normalizer.precompiled_charsmap, normalizer.remove_extra_whitespaces)
    for number, kind in vocabulary.types.items():
        if kind == TokenType.UNUSED:  # llama.cpp would use it
            scores[number] = NEVER_MERGED
