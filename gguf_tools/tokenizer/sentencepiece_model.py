"""tokenizer.model, SentencePiece's own file. Meta gives the same name to a tiktoken file."""

from gguf import TokenType

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder
from gguf_tools.storage.text import check_is_content
from gguf_tools.tokenizer import tiktoken_model
from gguf_tools.tokenizer.splitting import WAY_OUT
from gguf_tools.tokenizer.vocabulary import Vocabulary

FILE = "tokenizer.model"


def read(folder: Folder, pre: str | None) -> Vocabulary:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    data = folder.read_bytes(FILE)
    check_is_content(data, FILE)
    if tiktoken_model.FIRST_LINE.match(data):
        return tiktoken_model.read(folder, pre, FILE)
    model = sentencepiece_model_pb2.ModelProto()
    try:
        model.ParseFromString(bytes(data))
    except DecodeError:
        model.Clear()
    pieces = model.pieces
    if not 0 < len(pieces) <= limits.VOCABULARY or not all(isinstance(piece.piece, str) for piece in pieces):
        raise SourceError(f"{FILE}: is not a SentencePiece model. Download it again, or pass --tokenizer DIR.")

    # SentencePiece numbers its kinds of piece as GGUF does.
    types = {number: TokenType(piece.type) for number, piece in enumerate(pieces) if piece.type != TokenType.NORMAL}
    if model.trainer_spec.model_type != model.trainer_spec.BPE or list(types.values()).count(TokenType.BYTE) != 256:
        raise UnsupportedError(
            f"{FILE}: is not BPE with a token for every byte, as llama.cpp needs. "
            "If the model has such a tokenizer, pass --tokenizer DIR."
        )
    normalizer = model.normalizer_spec
    changes_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    if pre is None and (changes_text or model.trainer_spec.treat_whitespace_as_suffix):
        raise UnsupportedError(f"{FILE}: normalizes text in a way that llama.cpp lacks. {WAY_OUT}")

    tokens: list[str | None] = [piece.piece for piece in pieces]
    # llama.cpp matches and prints a user-defined piece as it is spelled, so its spaces must be real ones.
    for number, kind in types.items():
        if kind == TokenType.USER_DEFINED:
            tokens[number] = pieces[number].piece.replace("▁", " ")
    scores = [piece.score for piece in pieces]
    spec = model.trainer_spec
    ids = {"unk": spec.unk_id, "bos": spec.bos_id, "eos": spec.eos_id, "pad": spec.pad_id}
    roles = {role: pieces[number].piece for role, number in ids.items() if 0 <= number < len(pieces)}
    # The file does not say whether BOS is added, and transformers then adds it.
    return Vocabulary(
        FILE, "llama", pre or "default", tokens, types, None, scores, normalizer.add_dummy_prefix, roles, adds_bos=True
    )
